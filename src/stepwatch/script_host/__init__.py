"""Runs a user's script for the `Script` workload, in the script's own process.

It imports neither torch nor MLX, so that the script still sets their variables first.
"""
