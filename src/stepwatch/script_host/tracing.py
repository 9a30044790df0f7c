"""A script's float64 run, in whichever library it turns out to use."""

import importlib

from stepwatch.guard.import_hook import after_import
from stepwatch.numerics.recording import NumericsRecording
from stepwatch.numerics.records import Trace, TracePlan


class ScriptTracing:
    """Records the numbers. It is made before a step's end is hooked, to see each update first."""

    def __init__(self, plan: TracePlan) -> None:
        self._plan = plan
        self._recordings: list[NumericsRecording] = []
        after_import("torch", lambda _: self._begin("torch_recording", "TorchRecording"))
        after_import("mlx.optimizers", lambda _: self._begin("mlx_recording", "MlxRecording"))

    def end_step(self) -> Trace | None:
        """The step, with the weights if they are new. None if it has no model."""
        for recording in self._recordings:
            if recording.has_model:
                recording.end_step()
                return recording.take()
        return None

    def _begin(self, module: str, name: str) -> None:
        kind = getattr(importlib.import_module(f"stepwatch.numerics.{module}"), name)
        self._recordings.append(kind(self._plan))
