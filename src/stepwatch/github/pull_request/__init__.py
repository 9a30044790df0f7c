"""Measuring a pull request, and reporting on it."""
