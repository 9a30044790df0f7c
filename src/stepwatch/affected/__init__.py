"""Which benchmarks a change can reach.

A benchmark is left out only if no changed file is one that it uses on base, or one that those files
name. Which functions it ran sets the order and nothing more, since any other may run later.
"""
