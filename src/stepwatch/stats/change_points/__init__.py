"""Finding the steps and drifts in a history."""
