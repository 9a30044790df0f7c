"""What `torch.compile` does to a workload: its graph breaks, its recompilations and its time."""
