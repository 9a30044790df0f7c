"""Packages that one side has of its own, laid over the environment that both share."""
