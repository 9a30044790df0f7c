"""The benchmark harness: every command beside its peer or its floor. See docs/figures.md."""
