"""Tools for the authors of drivers and formats."""

from vfd._request.checks import first_overlap

__all__ = ["first_overlap"]
