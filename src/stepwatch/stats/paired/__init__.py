"""The verdict on a change, from pairs of processes."""
