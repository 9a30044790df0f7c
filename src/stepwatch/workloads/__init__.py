"""Benchmarks to subclass in an asv suite. Importing them imports neither torch nor MLX."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036 - plain benchmarks also run on 3.9
    raise ImportError("workloads and scripts need Python 3.10 or later. Name one with --python.")

from stepwatch.backends import Unknown
from stepwatch.workloads.base import CheckFailed, Metric, Workload
from stepwatch.workloads.dtype_parity import DtypeParity
from stepwatch.workloads.flops import training_flops_per_token, transformers_flops_per_token
from stepwatch.workloads.generation import Generation
from stepwatch.workloads.guard_cost import GuardCost
from stepwatch.workloads.inference import Inference
from stepwatch.workloads.script.workload import Script
from stepwatch.workloads.simulated_step import SimulatedStep
from stepwatch.workloads.train_step import TrainStep

__all__ = [
    "CheckFailed",
    "DtypeParity",
    "Generation",
    "GuardCost",
    "Inference",
    "Metric",
    "Script",
    "SimulatedStep",
    "TrainStep",
    "Unknown",
    "Workload",
    "training_flops_per_token",
    "transformers_flops_per_token",
]
