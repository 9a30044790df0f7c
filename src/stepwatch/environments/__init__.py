"""Putting a commit where it can run: checkouts, builds and Python environments."""
