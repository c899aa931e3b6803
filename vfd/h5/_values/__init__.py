"""A dataset's values."""
