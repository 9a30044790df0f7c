"""What asv hashes in place of our `setup` methods, so that editing one cuts nobody's history.

The version of a user's own `track_` or `time_` method is a hash of its source and of the `setup`
that it inherits, under the name of the class that defines that `setup`. Stored versions hash the
texts below. They are data: nothing runs them, and they do not follow the code.
"""

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., None])

_TEXTS = {
    "Workload.setup": """\
def setup(self, *params: Any) -> None:
    cell = dict(zip(self.param_names, params, strict=False))
    if "preset" in cell:
        self._skip_unless_selected(cell["preset"])
    chosen = {"preset": self._selected_preset()} | cell | self._overrides
    self._configure(chosen)
    if reason := self.skip_reason():
        raise Absent(reason)
    named = self._overrides.get("backend", "auto") != "auto"
    self.runtime = open_backend(self.backend) if named else open_selected(self.backend)
    self._configure(chosen | {"backend": self.runtime.name})
    self._computed = {}
    self._require_positive("iterations")
    self._require_not_negative("warmup_steps", "seed", "threads")
    self.runtime.threads(self.threads)
    self.runtime.seed(self.seed)
    self.build()""",
    "SimulatedStep.setup": """\
def setup(self, *params: Any) -> None:
    cell = dict(zip(self.param_names, params, strict=False))
    if (cell | self._overrides).get("backend", type(self).backend) == "mlx":
        raise Absent("a simulated step needs a torch model")
    self._close()
    vars(self).pop("runtime", None)
    self._overrides = self._overrides | {"backend": "cpu"}  # whatever else this machine has
    vars(self)["skip_reason"] = self._skip_reason_on_cuda
    super().setup(*params)""",
    "Script.setup": '''\
def setup(self, *params: Any) -> None:
    """It opens no backend: the script chooses its own device, in its own process."""
    cell = dict(zip(self.param_names, params, strict=False))
    if "preset" in cell:
        self._skip_unless_selected(cell["preset"])
    self._configure({"preset": self._selected_preset()} | cell | self._overrides)
    if reason := self.skip_reason():
        raise Absent(reason)
    self._computed = {}
    self._require_positive("iterations", "warmup_steps")
    self.build()''',
}


def keeps_versions(setup: F) -> F:
    """Gives asv the stored text of this `setup`, through its `pretty_source` attribute."""
    vars(setup)["pretty_source"] = _TEXTS[setup.__qualname__]
    return setup
