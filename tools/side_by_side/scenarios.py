"""What is planted, who looks for it, and how often."""

from dataclasses import dataclass, field, replace

from tests.yardstick.make_repo import OPERATIONS


@dataclass(frozen=True)
class Scenario:
    trials: int
    slowdown: float = 0.0  # of three operations, or of all where there are fewer
    tool: str = "stepwatch"
    budget_s: float = 30.0
    flags: tuple[str, ...] = ()
    hog: bool = False
    module: str = "subject"
    operations: list[str] = field(default_factory=lambda: OPERATIONS)
    threads: int = 1


_SPAWN = Scenario(10, budget_s=120, flags=("--launch-method", "spawn"))
_REAL = Scenario(4, 0.05, module="real_work")

SCENARIOS = {
    "harmless": Scenario(100),
    "5%": Scenario(20, 0.05),
    "3%": Scenario(20, 0.03),
    "1%": Scenario(5, 0.01, budget_s=120, flags=("--threshold", "0.005")),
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
}
