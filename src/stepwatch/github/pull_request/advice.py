"""The end of the comment: what was not judged, and what to do next."""

from collections.abc import Iterable, Iterator

from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.patterns import bench_pattern
from stepwatch.report.markdown import code
from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import clip, count

_MOST_NAMED = 3
_MOST_LINES = 12
_WITHOUT_A_VERDICT = {
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.NO_BASELINE: "with no baseline",
    Verdict.SKIPPED: "skipped",
}


def not_judged(outcome: Outcome) -> str:
    lines = list(_gaps(outcome))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"{len(lines) - _MOST_LINES} more, which the run's report lists"]
    return "\n".join(["**Not judged**", "", *(f"- {line}" for line in lines)]) if lines else ""


def next_step(outcome: Outcome) -> str:
    return f"**Next:** {' '.join(_steps(outcome))}"


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(code(clip(name, 200)) for name in distinct[:most]) + more


def _gaps(outcome: Outcome) -> Iterator[str]:
    present = {each.runner.name for each in outcome.runners}
    for name, why in outcome.left_out.items():
        if name not in present:
            yield f"{code(name)} was left out, because {why}."
    for each in outcome.runners:
        runner = code(each.runner.name)
        if each.lost:
            which = count(len(each.lost), "shard") if each.runner.shards > 1 else "Everything"
            yield f"{which} on {runner}, for lack of a result."
        if each.only:
            yield f"On {runner}, every benchmark that does not match {code(clip(each.only, 300))}."
        rows = each.comparison.findings if each.comparison else []
        kinds: dict[str, list[str]] = {}
        for row in rows:
            if kind := _why_unjudged(row):
                kinds.setdefault(kind, []).append(row.name)
        for kind, names in kinds.items():
            yield f"On {runner}, {len(names):,} {kind}: {listed(names)}."


def _why_unjudged(row: Result) -> str | None:
    if row.fails_gate:
        return None
    return _WITHOUT_A_VERDICT.get(row.verdict, "that only report" if row.report_only else None)


def _steps(outcome: Outcome) -> Iterator[str]:
    again = "comment `/stepwatch run`" if outcome.has_commands else "re-run the jobs"
    if outcome.is_waiting:
        yield "Wait. This report is updated when the results are in."
        return
    if outcome.is_behind_a_failure:
        yield "Queue this pull request again, once the failed one has left the queue."
        return
    if outcome.is_skipped:
        yield "Nothing is needed."
        if outcome.has_commands:
            yield f"To measure anyway, {again}."
        return
    if outcome.unaccepted:
        yield f"Fix what failed, and push. If you doubt the result, {again}."
        yield _how_to_accept(outcome)
    if unproven := [row.name for each in outcome.runners for row in each.unproven]:
        yield (
            f"A regression was not ruled out for {listed(unproven)}. See their rows, and {again}. "
            "If that does not help, raise `budget`, `overtime` or `rule_out` on the base branch."
        )
    if any(each.is_incomplete and not each.unproven for each in outcome.runners):
        if outcome.exit_code == 0:
            yield "The check passes without the optional runner."
        yield f"See why a runner gave no result, repair that, and {again}."
    elif not (outcome.unaccepted or unproven):
        if any(row.verdict is Verdict.INCONCLUSIVE for row in outcome.results):
            longer = "raise `budget` and set `overtime`"
            yield f"The check passes. To settle what is inconclusive, {again}, or {longer}."
        elif any(row.is_bad_news and not row.fails_gate for row in outcome.results):
            yield "The check passes, but look at what got worse before you merge."
        else:
            yield "Nothing is needed. The check passes."


def _how_to_accept(outcome: Outcome) -> str:
    text = (
        f"If it is intended, someone with write permission can set the label {code(outcome.label)}"
    )
    pattern = bench_pattern(outcome.unaccepted[0][1].name)
    if not outcome.has_commands or len(pattern) > 250:
        return f"{text}."
    return f"{text}, or accept one benchmark with {code(f'/stepwatch accept {pattern}')}."
