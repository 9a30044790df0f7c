"""The one line that sums up a set of results, in every report and on GitHub."""

from collections import Counter
from collections.abc import Iterable, Sequence

from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict

_LOOKS_WORSE, _FIXED, _UNTOUCHED = "looks worse", "fixed", "untouched"
_ORDER = (
    *list(Verdict)[:2],
    _LOOKS_WORSE,
    *list(Verdict)[2:4],
    _FIXED,
    *list(Verdict)[4:],
    _UNTOUCHED,
)


def headline(results: Sequence[Result], *, accepted: bool = False) -> str:
    """It leads with what fails the gate, and never sounds green while a row is bad news."""
    if failing := [result for result in results if result.fails_gate]:
        opening = f"{'Accepted' if accepted else 'Failed'}: {tally(failing)}"
        rest = tally(result for result in results if not result.fails_gate)
        return f"{opening}; also {rest}" if rest else opening
    if any(result.is_bad_news for result in results):
        opening = "Needs a look"
    elif any(result.verdict is Verdict.INCONCLUSIVE for result in results):
        opening = "Not everything was decided"
    elif results and all(result.untouched for result in results):
        opening = "The change touches no benchmark"
    elif all(result.pairs == 0 for result in results):
        opening = "Nothing to compare with"
    else:
        opening = "No regression"
    return f"{opening}: {tally(results)}" if results else opening


def tally(results: Iterable[Result]) -> str:
    counts = Counter(map(verdict_word, results))
    said = (f"{counts[word]} {word}" for word in _ORDER if counts[word])
    return ", ".join(text.replace("looks", "look") if text[:2] != "1 " else text for text in said)


def verdict_word(result: Result) -> str:
    if result.untouched:
        return _UNTOUCHED
    return _FIXED if result.fixed else _LOOKS_WORSE if result.looks_worse else result.verdict
