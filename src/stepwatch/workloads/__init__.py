"""Benchmarks to subclass in an asv suite. Importing them imports neither torch nor MLX."""

from stepwatch.backends import Unknown
from stepwatch.workloads.base import Metric, Workload
from stepwatch.workloads.train_step import TrainStep

__all__ = ["Metric", "TrainStep", "Unknown", "Workload"]
