"""Which benchmarks a change can reach.

Both sides do the same until one meets something that differs. So it is enough to know what a
benchmark uses on base: code that only head reaches lies behind a change in what base runs.
"""
