"""Results over time: asv's folder, our records beside it, and what they show."""
