"""The one line that sums up a set of results, in every report and on GitHub."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from stepwatch.results.comparison import Result, compared_nothing, gating_pairs, ruled_out_by_all
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import count

_LOOKS_WORSE, _FIXED, _UNTOUCHED = "looks worse", "fixed", "untouched"
_STEPS = re.compile("step_time|float64_update")
_ORDER = (
    *list(Verdict)[:2],
    _LOOKS_WORSE,
    *list(Verdict)[2:4],
    _FIXED,
    *list(Verdict)[4:],
    _UNTOUCHED,
)


def headline(results: Sequence[Result], *, accepted: bool = False) -> str:
    """The line leads with what fails the gate, and never sounds green while a row is bad news."""
    if failing := [result for result in results if result.fails_gate]:
        opening = f"{'Accepted' if accepted else 'Failed'}: {tally(failing)}"
        rest = tally(result for result in results if not result.fails_gate)
        return f"{opening}; also {rest}" if rest else opening
    if incomplete := sum(result.incomplete for result in results):
        return (
            f"Incomplete: {count(incomplete, 'result')} could not support a pass; {tally(results)}"
        )
    unmeasured = all(result.verdict is Verdict.SKIPPED for result in results)
    if unmeasured and any(result.untouched for result in results):
        return f"The change touches no benchmark: {tally(results)}"
    if compared_nothing(results):
        return "; ".join(filter(None, ["Incomplete: nothing was compared", tally(results)]))
    opening = "Needs a look" if any(result.is_bad_news for result in results) else "Passed"
    return f"{opening}: {_claim(results)}; {tally(results)}"


def _claim(results: Sequence[Result]) -> str:
    gating, ruled_out = gating_pairs(results), ruled_out_by_all(results)
    if ruled_out is None:
        return "no regression was found, but none was ruled out" if gating else "nothing gates"
    what = "nothing"
    if any(row.verdict is Verdict.SKIPPED and row.head is not None for row in results):
        what = "nothing that could be judged"  # as with a count that leaves out an operator
    elif any(row.report_only or row.verdict is Verdict.BROKEN for row in results):
        what = "nothing that gates"
    # A float64 row says for itself how far it got.
    sampled = [result for result in gating if not result.traced and (result.calls_seen or 1) > 1]
    runs = {result.calls_seen or 1 for result in sampled or gating} - {1}
    if not runs:
        return f"{what} is {worse_by(ruled_out)}"
    call = "step" if any(_STEPS.search(result.name) for result in gating) else "call"
    least = "at least " if len(runs) > 1 else ""
    return f"{what} is {worse_by(ruled_out)}, over {least}{count(min(runs), call)}"


def worse_by(ruled_out: float) -> str:
    """The words for a regression that was ruled out, rounded up."""
    return f"more than {math.ceil(1000 * ruled_out) / 10:g}% worse" if ruled_out else "worse"


def tally(results: Iterable[Result]) -> str:
    counts = Counter(verdict_word(result) for result in results if not result.silent)
    said = (f"{counts[word]} {word}" for word in _ORDER if counts[word])
    return ", ".join(text.replace("looks", "look") if text[:2] != "1 " else text for text in said)


def verdict_word(result: Result) -> str:
    if result.untouched:
        return _UNTOUCHED
    return _FIXED if result.fixed else _LOOKS_WORSE if result.looks_worse else result.verdict
