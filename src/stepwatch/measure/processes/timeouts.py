"""How long to wait for a worker, short of its time-out."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from stepwatch.measure.budget import Budget

_STEPS = {
    "import_module": "its import",
    "load": "its import",
    "cache": "its setup_cache",
    "prepare": "its set-up",
    "set_up_again": "its set-up",
    "sample": "one sample",
    "numerics": "a traced run",
}


class WaitTimedOut(Exception):
    """The worker is still busy, and can only be killed."""


@dataclass(frozen=True)
class Delay:
    """The slowest step of a pair."""

    step: str = ""
    seconds: float = 0.0
    ended: bool = True

    @property
    def is_import(self) -> bool:
        return self.step == _STEPS["load"]


class PairTimeouts:
    """The time limits of one pair. What one side took says what to expect of the other."""

    def __init__(self, budget: Budget, longest_wait_s: float = math.inf) -> None:
        self.delay = Delay()
        self.meanwhile: Callable[[float], None] | None = None  # is told how long a wait has lasted
        self.budget = budget
        self._longest_wait_s = longest_wait_s
        self._took_s: dict[str, float] = {}

    def took_s(self, request: str) -> float:
        return self._took_s.get(request, 0.0)

    def note(self, request: str, took_s: float, ended: bool = True) -> None:
        self._took_s[request] = max(took_s, self.took_s(request))
        paid_once = request == "cache" and ended
        if request in _STEPS and took_s > self.delay.seconds and not paid_once:
            self.delay = Delay(_STEPS[request], took_s, ended)

    def check_budget(self) -> None:
        if self.budget.is_spent:
            raise WaitTimedOut

    def check(self, request: str, waited_s: float) -> None:
        """Raises WaitTimedOut. A likely hang is left to the time-out, which fails the gate."""
        if self.meanwhile:
            self.meanwhile(waited_s)
        usual_s = self._took_s.get(request)
        if request not in _STEPS or (usual_s is not None and waited_s > 5 * usual_s + 1):
            return
        if self.budget.is_spent or (usual_s is None and waited_s > self._longest_wait_s):
            self.note(request, waited_s, ended=False)
            raise WaitTimedOut
