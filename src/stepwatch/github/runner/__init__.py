"""Making a runner ready to measure."""
