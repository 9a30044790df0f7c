"""Measuring two revisions in pairs of processes. Every measuring command is built on this."""
