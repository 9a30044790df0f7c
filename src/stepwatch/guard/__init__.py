"""Keeps measured code from changing the user's files. docs/guides/your-files.md explains how.

It runs in the measured environment, so it needs only the standard library, runs on Python 3.9, and
imports its own modules relatively.
"""
