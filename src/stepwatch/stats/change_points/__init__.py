"""Detecting the steps and drifts in a history."""
