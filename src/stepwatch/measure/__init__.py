"""Checkouts, workers and the paired schedule."""
