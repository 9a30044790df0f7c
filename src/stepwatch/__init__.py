"""Tells you whether a commit made your model slower, hungrier or numerically different."""
