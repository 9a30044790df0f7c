"""What is planted, who looks for it, and how often."""

from dataclasses import dataclass, field, replace

from tests.yardstick.make_repo import OPERATIONS, SUITE

_TRAINS = """import {module}
from stepwatch.workloads import TrainStep

class Train(TrainStep):
    params, param_names, backend, vocab_size = {operations}, ["op"], "cpu", 512

    def make_model(self):
        return {module}.Leaky()
"""
_SAVES = """import pathlib, {module}

SAVED = pathlib.Path(__file__).with_name("fitted.txt")

class Fitted:
    params, param_names = {operations}, ["op"]

    def setup_cache(self):
        SAVED.write_text(str({module}.fit()))

    def track_error(self, op):
        return float(SAVED.read_text())
"""


@dataclass(frozen=True)
class Scenario:
    trials: int
    slowdown: float = 0.0  # of `slowed` operations, or of all where there are fewer
    tool: str = "stepwatch"
    budget_s: float | None = 30.0  # None leaves the default, with its overtime
    flags: tuple[str, ...] = ()
    hog: bool = False
    module: str = "subject"
    operations: list[str] = field(default_factory=lambda: OPERATIONS)
    threads: int = 1
    suite: str = SUITE
    exact: bool = True  # the planted ratio is the true one
    slowed: int = 3


_SPAWN = Scenario(10, budget_s=120, flags=("--launch-method", "spawn"))
_REAL = Scenario(4, 0.05, module="real_work", exact=False)


def _awkward(trials: int, slowdown: float, operation: str, **more) -> Scenario:
    return Scenario(
        trials, slowdown, budget_s=None, module="awkward", operations=[operation], **more
    )


SCENARIOS = {
    "harmless": Scenario(100),
    "5%": Scenario(20, 0.05),
    "3%": Scenario(20, 0.03),
    "1%": Scenario(5, 0.01, budget_s=120, flags=("--threshold", "0.005")),
    "1%-everywhere": Scenario(3, 0.01, budget_s=60, flags=("--threshold", "0.005"), slowed=10),
    "jobs-harmless": Scenario(50, flags=("--jobs", "2")),
    "jobs-5%": Scenario(5, 0.05, flags=("--jobs", "2")),
    "tuned-asv-harmless": Scenario(8, tool="tuned asv"),
    "tuned-asv-5%": Scenario(8, 0.05, tool="tuned asv"),
    "default-asv-5%": Scenario(3, 0.05, tool="default asv"),
    "hog": Scenario(20, hog=True),
    "spawn-harmless": _SPAWN,
    "spawn-5%": replace(_SPAWN, trials=4, slowdown=0.05),
    "real-work-5%": replace(_REAL, operations=["decode", "matmul", "loss", "adamw", "clip"]),
    "two-threads-5%": replace(_REAL, operations=["short_step"], threads=2),
    "long-step-5%": replace(_REAL, trials=2, operations=["long_step"], budget_s=120),
    "long-step-20%": replace(_REAL, trials=2, slowdown=0.2, operations=["long_step"], budget_s=120),
    "periodic-50%": _awkward(5, 0.5, "periodic"),
    "periodic-harmless": _awkward(5, 0, "periodic"),
    "collects": _awkward(3, 1, "collects", exact=False),
    "leaks": _awkward(3, 1, "leaks", suite=_TRAINS, exact=False, flags=("--bench", "growth")),
    "saved-model": _awkward(3, 2, "saved", suite=_SAVES),
    "set-up-15s-100%": _awkward(5, 1, "set_up_15"),
    "set-up-15s-10%": _awkward(10, 0.1, "set_up_15"),
    "set-up-15s-harmless": _awkward(20, 0, "set_up_15"),
    "set-up-4s-harmless": _awkward(20, 0, "set_up_4"),
    "set-up-60s-50%": _awkward(1, 0.5, "set_up_60"),
    "set-up-60s-50%-apart": _awkward(1, 0.5, "set_up_60", flags=("--one-at-a-time",)),
}
