"""The models and the guard that the reference workloads measure."""
