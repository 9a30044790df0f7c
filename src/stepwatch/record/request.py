"""What `stepwatch run` is asked to do."""

from dataclasses import dataclass, field

from stepwatch.measure.selection import Selection
from stepwatch.measure.session import SessionOptions


@dataclass(frozen=True)
class RunRequest:
    range: str | None = None
    selection: Selection = field(default_factory=Selection)
    budget_s: float | None = None
    machine: str | None = None
    sync: bool = False
    anchor: bool = True
    session: SessionOptions = field(default_factory=SessionOptions)
    baseline: bool = False  # also the commit before the range, which its oldest is judged by
    most_refined: int = 4  # how many times a commit beside a step may be measured again
