"""One sentence on two configurations: how fast, whether the same, and what compiling costs."""

from stepwatch.report.units import format_value
from stepwatch.results.comparison import Comparison, Result
from stepwatch.stats.paired.verdict import Verdict

_TIMES = ("step_time", "run_time", "latency", "generation_time")


def answer(comparison: Comparison) -> str:
    """The sentence, which is empty unless the sides are two configurations of a single workload."""
    rows = [row for row in comparison.findings if row.base is not None and row.head is not None]
    times, numbers = _named(rows, *_TIMES), [row for row in rows if row.traced]
    if not (comparison.base_label or comparison.head_label) or len(times) != 1:
        return ""
    parts = [_speed(times[0])]
    for row in numbers[:1]:
        parts.append("same numbers" if row.verdict is Verdict.UNCHANGED else "different numbers")
    if any(row.verdict is Verdict.REGRESSED for row in _named(rows, "rounding_error")):
        parts.append("less precise")
    for row in _named(rows, "compile_time"):
        if row.head:
            parts.append(f"{format_value(row.head, 'seconds', 2)} to compile")
    return f"Head: {', '.join(parts)}"


def _speed(row: Result) -> str:
    ratio = row.ratio or 1.0
    if row.verdict not in (Verdict.REGRESSED, Verdict.IMPROVED):
        return "as fast" if row.verdict is Verdict.UNCHANGED else "not clearly faster or slower"
    factor = max(ratio, 1 / ratio)
    each = f" per {row.per}" if row.per else ""
    return (
        f"{factor:.{2 if factor < 1.2 else 1}f} times {'slower' if ratio > 1 else 'faster'}{each}"
    )


def _named(rows: list[Result], *metrics: str) -> list[Result]:
    return [row for row in rows if row.name.partition("(")[0].rpartition(".track_")[2] in metrics]
