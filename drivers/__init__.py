"""The built-in drivers. Reach them by name, through `vfd.get_driver`."""
