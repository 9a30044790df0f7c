"""Measuring commits into the history."""
