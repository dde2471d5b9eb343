"""The search space: its keys, and reading it from files."""
