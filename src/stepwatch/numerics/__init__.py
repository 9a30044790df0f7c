"""Follows the numbers of a model's steps, and holds one run's against another's.

docs/how-it-works/numerics.md explains it. Only `torch_*` and `mlx_*` import those libraries.
"""
