"""`stepwatch diff`: two recorded commits, compared without measuring anything."""
