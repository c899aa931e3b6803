"""Lending the end of a file to independent writers, which need no MPI and never wait.

Terms
-----
lender     The open file that has made a loan.
borrower   Any process or thread that has the `Loan`.
claim      Whole pages past the file's end, which one process has for itself.
report     What a borrower tells the lender of a piece of work that it has finished.
gate       A small file that says whether the loan has ended. A borrower holds a shared lock on it
           while it changes anything.

Invariants
----------
1. A borrower writes only to its own claims, and claims never overlap.
2. A report follows the bytes that it tells of. It counts only if it is whole.
3. When the loan ends, every claim lies below `eoa`, so a late borrower's bytes meet nobody's.
4. Claimed space is used again only after the gate has been shut, with no borrower in it.

    folder.py    the side folder, and its gate      claims.py    claiming space
    reports.py   how reports are stored             loan.py      the borrower's side
    lender.py    the lender's side
"""
