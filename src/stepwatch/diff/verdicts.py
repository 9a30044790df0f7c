"""Which verdict two recorded results get. The site's Compare page looks them up in `table`."""

from itertools import product
from typing import Literal, NamedTuple, get_args

from stepwatch.stats.direction import Better
from stepwatch.stats.paired.verdict import Status, Verdict, judge_statuses

Found = Literal["value", "failed", "skipped", "none"]
# What arithmetic says of head's value. "edited" is where the benchmark's versions differ.
Move = Literal["rose", "fell", "within", "unclear", "edited"]

_STATUSES = {"value": Status.VALUE, "failed": Status.FAILURE}


class Observation(NamedTuple):
    base: Found
    head: Found
    better: Better
    move: Move | None = None  # only between two values
    is_noise_known: bool = False


class Decision(NamedTuple):
    verdict: Verdict
    reason: str | None = None
    is_news: bool = False  # It is bad, and base was not as bad.


def decide(observed: Observation) -> Decision:
    base, head, better, move, is_noise_known = observed
    if head == "none":
        return Decision(Verdict.SKIPPED, "head has no result")
    if verdict := judge_statuses(*(_STATUSES.get(side, Status.SKIP) for side in (base, head))):
        is_news = verdict is Verdict.BROKEN and base != "failed"
        return Decision(verdict, _why_incomplete(base, head), is_news)
    if move == "edited":
        return Decision(Verdict.NO_BASELINE, "the benchmark changed in between")
    if move == "within":
        return Decision(Verdict.UNCHANGED)
    reason = None if is_noise_known else "its noise is unknown, so only the threshold was applied"
    if move == "unclear":
        return Decision(Verdict.INCONCLUSIVE, reason)
    is_worse = better == "same" or (move == "rose") == (better == "lower")
    return Decision(Verdict.REGRESSED if is_worse else Verdict.IMPROVED, reason, is_worse)


def table() -> dict[Observation, Decision]:
    """Every decision that there is."""
    sides, moves = get_args(Found), list(product(get_args(Move), (False, True)))
    cases = (
        Observation(base, head, better, *move)
        for base, head, better in product(sides, sides, get_args(Better))
        for move in (moves if base == head == "value" else [(None, False)])
    )
    return {observed: decide(observed) for observed in cases}


def _why_incomplete(base: Found, head: Found) -> str:
    if head == "failed":
        return "it fails on both" if base == "failed" else "it fails on head"
    if head == "skipped":
        return "skipped on head" + (", though base gave a value" if base == "value" else "")
    return {"failed": "base failed", "skipped": "base skipped it"}.get(base, "base has no result")
