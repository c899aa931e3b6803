"""Random lives of two files among several processes, checked against a model after each step.

    setting.py   what a seed draws first      lifetime.py   drawing, running and checking steps
    model.py     what the manual promises     steps_*.py    the steps
    process.py   commanding a process         actor.py      what runs in that process
    formats.py   raw and HDF5 files, alike    interrupting.py   events in the middle of a call

Every reader shows one commit or raises, nothing committed is lost, and a live journalled writer is
never rolled back.
"""
