"""Pairs of workers, and the order in which they run. `policy.py` says how much is measured."""
