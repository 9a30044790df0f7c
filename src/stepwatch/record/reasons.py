"""What is stored of why a benchmark failed."""

from stepwatch.history.failures import FailureReason
from stepwatch.measure.side import Problem
from stepwatch.text import clip

NEW_SKIP = "skipped, though the anchor gives a value"

_MOST_CHARACTERS = 300
_CHECK = "CheckFailed"  # the exception of `stepwatch.workloads`, as a worker names it


def reason_for(problem: Problem, *, of_build: bool = False) -> FailureReason:
    kind, message = "error", problem.reason
    if of_build:
        kind, message = "build", (problem.output.strip().splitlines() or [message])[-1]
    elif problem.timed_out:
        kind = "timeout"
    elif problem.kind == _CHECK:
        kind, message = "check", message.removeprefix(f"{_CHECK}: ")
    elif message.startswith(("gave ", NEW_SKIP)):
        kind = "value"
    return FailureReason(kind, clip(message, _MOST_CHARACTERS))
