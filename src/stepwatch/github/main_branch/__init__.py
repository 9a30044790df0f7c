"""Recording the main branch, publishing its site, and opening issues."""
