"""The open file: its rules, its lock, its stage and its life."""
