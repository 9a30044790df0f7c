"""Twenty planted slowdowns, and whether the first cause is the planted line."""
