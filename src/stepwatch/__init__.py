"""Tells you whether a commit made your model slower, hungrier or numerically different."""

# Names load on first use: this also runs in measured environments, which lack our dependencies.
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwatch.api import Cause, Comparison, Result, Verdict, compare, load_history
    from stepwatch.errors import UserError
    from stepwatch.workloads import (
        DtypeParity,
        Generation,
        GuardCost,
        Inference,
        Script,
        SimulatedStep,
        TrainStep,
    )

__all__ = [
    "Cause",
    "Comparison",
    "DtypeParity",
    "Generation",
    "GuardCost",
    "Inference",
    "Result",
    "Script",
    "SimulatedStep",
    "TrainStep",
    "UserError",
    "Verdict",
    "compare",
    "load_history",
]

if not TYPE_CHECKING:  # a checker would take any misspelt name for an attribute

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'stepwatch' has no attribute {name!r}")
        home = "workloads"
        if name in ("Cause", "Comparison", "Result", "Verdict", "compare", "load_history"):
            home = "api"
        elif name == "UserError":
            home = "errors"
        return getattr(importlib.import_module(f"stepwatch.{home}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
