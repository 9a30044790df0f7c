"""Keeping a results folder on a git branch."""
