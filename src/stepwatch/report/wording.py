"""What every form of a comparison's report says, as plain text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stepwatch.report.answer import answer
from stepwatch.report.causes import Why, describe_work, whys
from stepwatch.report.headline import headline, tally, verdict_word
from stepwatch.report.plain_text import one_line, printable
from stepwatch.report.units import format_apart, format_change, format_value
from stepwatch.results.comparison import Comparison, Machine, Result
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import some_of

Tone = Literal["neutral", "bad", "unsure"]

GATE_MARK = "fails gate"
_SYMBOLS = {  # a row that fails the gate has a cross instead
    Verdict.BROKEN: "!",
    Verdict.REGRESSED: "!",
    Verdict.INCONCLUSIVE: "?",
    Verdict.IMPROVED: "✓",
    Verdict.NO_BASELINE: "+",
    Verdict.UNCHANGED: "=",
    Verdict.SKIPPED: "–",
}
_LONG_REASON = 80  # characters


@dataclass(frozen=True)
class Line:
    """One row of the table."""

    result: Result
    name: str
    derived: bool
    base: str
    head: str
    change: str
    interval: str
    remarks: tuple[str, ...]
    causes: tuple[Why, ...]
    output: str
    commit: str = ""  # that holds the lines of its causes

    @property
    def verdict(self) -> str:
        result = self.result
        symbol = "✗" if result.fails_gate else "✓" if result.fixed else _SYMBOLS[result.verdict]
        return f"{symbol} {verdict_word(result)}"


@dataclass(frozen=True)
class Page:
    """A whole report."""

    command: str
    headline: str
    tone: Tone
    facts: Sequence[tuple[str, str]]
    lines: Sequence[Line]
    skips: Mapping[str, Sequence[str]]
    notes: Sequence[str]
    reproduce: str = ""  # the command that gives this report again
    repository_url: str = ""  # on GitHub, for links to the blamed lines

    def split(self) -> tuple[list[Line], list[Line]]:
        """The news, and the unchanged rows. Each takes its derived rows along."""
        sources = (line.result for line in self.lines if not line.derived)
        quiet = {result.name for result in sources if result.verdict is Verdict.UNCHANGED}
        news: list[Line] = []
        calm: list[Line] = []
        for line in self.lines:
            (calm if {line.result.derived_from, line.result.name} & quiet else news).append(line)
        return news, calm


def page(comparison: Comparison, reproduce: str = "") -> Page:
    return Page(
        "compare",
        _headline(comparison),
        _tone(comparison),
        facts(comparison),
        lines(comparison),
        skips(comparison),
        notes(comparison),
        one_line(reproduce),
    )


def _headline(comparison: Comparison) -> str:
    if comparison.measured_nothing:
        return f"Nothing was measured: {tally(comparison.findings)}"
    return ". ".join(filter(None, [headline(comparison.findings), answer(comparison)]))


def _tone(comparison: Comparison) -> Tone:
    if comparison.exit_code == 1:
        return "bad"
    doubtful = any(result.is_bad_news for result in comparison.findings)
    return "unsure" if doubtful or comparison.exit_code else "neutral"


def why_no_verdict(comparison: Comparison) -> str:
    """For exit code 2: the cause, and what to change."""
    if comparison.measured_nothing:
        return _why_nothing_was_measured(comparison)
    rows = comparison.incomplete or [row for row in comparison.findings if row.head is not None]
    first, names = rows[0], one_line(some_of([row.name for row in rows], 3))
    if first.verdict is Verdict.NO_BASELINE:
        return (
            f"base gave no value to compare {names} with. Choose a base on which that runs, give "
            "it the time or the packages that it needs, or leave it out with --bench."
        )
    if first.verdict is Verdict.BROKEN:
        return f"{names} failed on both sides. Mend that, or leave it out with --bench."
    if first.withheld:
        return f"{names} cannot pass: {one_line(first.reason or '')}."
    return (
        f"a regression was not ruled out for {names}. Raise --budget or --overtime, narrow "
        '--bench, or ask for less with --rule-out. A noisy value may need a "tolerance".'
    )


def _why_nothing_was_measured(comparison: Comparison) -> str:
    first = comparison.results[0]
    example = one_line(f"{first.name}: {first.reason}")
    if first.verdict is Verdict.SKIPPED:
        return (
            f"every benchmark was skipped ({example}). Run on a machine that has what they need, "
            "or choose others with --bench."
        )
    if first.verdict is Verdict.INCONCLUSIVE:
        return "the budget ran out before any benchmark gave a value. Raise --budget."
    return f"no benchmark gave a value ({example}). Fix the suite, or install what it needs."


def notes(comparison: Comparison) -> list[str]:
    found = [one_line(note) for note in comparison.notes]
    undecided = (r for r in comparison.findings if r.verdict is Verdict.INCONCLUSIVE)
    if not all(result.withheld for result in undecided):
        found.append(
            "Not everything was decided in time. Raise --budget, or narrow --bench. "
            "`stepwatch calibrate` suggests a budget and thresholds."
        )
    return found


def lines(comparison: Comparison) -> list[Line]:
    """Every row but the skipped ones, and derived ones that only repeat their source's failure."""
    primary = {result.name for result in comparison.findings}
    shown = [
        line(result, result.name not in primary, comparison.head)
        for result in comparison.results
        if result.verdict is not Verdict.SKIPPED
        and not result.silent
        and (result.name in primary or result.head is not None)
    ]
    return shown[:1] + list(map(_unless_repeated, shown, shown[1:]))


def _unless_repeated(above: Line, row: Line) -> Line:
    """All metrics of a workload fail together, and a long reason is worth reading only once."""
    same_class = above.name.rpartition(".track_")[0] == row.name.rpartition(".track_")[0] != ""
    if same_class and row.remarks == above.remarks and len("".join(row.remarks)) > _LONG_REASON:
        return replace(row, remarks=("as above",), output="")
    return row


def skips(comparison: Comparison) -> dict[str, list[str]]:
    """The names of the skipped benchmarks, by reason."""
    grouped: dict[str, list[str]] = {}
    skipped = {r.name for r in comparison.results if r.verdict is Verdict.SKIPPED and not r.silent}
    for result in comparison.results:
        if result.name in skipped and result.derived_from not in skipped:
            grouped.setdefault(one_line(result.reason or ""), []).append(one_line(result.name))
    return grouped


def line(result: Result, derived: bool = False, commit: str = "") -> Line:
    remarks = [] if derived or not result.reason else [one_line(result.reason)]
    if result.base_suite and not derived:
        remarks.append("base ran its own version of this benchmark")
    if result.report_only and result.verdict in (Verdict.REGRESSED, Verdict.BROKEN):
        remarks.append("report only: it does not fail the comparison")
    remarks += filter(None, [describe_work(result)])
    name = result.name
    if derived and result.derived_from:
        name = _without_shared_parts(name, result.derived_from)
    return Line(
        result,
        one_line(name),
        derived,
        *_values(result),
        *_change(result),
        tuple(remarks),
        whys(result),
        printable(result.output or "").strip(),
        commit,
    )


def is_absolute(result: Result) -> bool:
    """Whether a percentage would mislead: near zero, across it, or below it."""
    return result.base is not None and result.head is not None and not result.margin.relative


def facts(comparison: Comparison) -> list[tuple[str, str]]:
    """What was compared, and where."""
    head = describe_revision(comparison.head, comparison.head_subject, comparison.uncommitted)
    older = describe_revision(comparison.base, comparison.base_subject, comparison.base_uncommitted)
    base, versions = comparison.base_versions, comparison.head_versions
    libraries = [
        f"{name} {version}"
        if base.get(name, version) == version
        else f"{name} {base[name]} → {version}"
        for name, version in versions.items()
    ]
    stretched = comparison.overtime_s and comparison.elapsed_s > comparison.budget_s
    more = f", which may stretch by {comparison.overtime_s:g} s" if stretched else ""
    pairs = [
        ("base", _labelled(comparison.base_label, older)),
        ("head", _labelled(comparison.head_label, head)),
        ("machine", describe_machine(comparison.machine)),
        ("versions", ", ".join(libraries) or "unknown"),
        (
            "measured",
            f"in {comparison.elapsed_s:.0f} s of a {comparison.budget_s:g} s budget{more}",
        ),
    ]
    return [(label, one_line(text)) for label, text in pairs]


def _labelled(label: str | None, revision: str) -> str:
    return f"{label}; {revision}" if label else revision


def describe_revision(commit: str, subject: str, uncommitted: bool = False) -> str:
    return f"{'uncommitted changes on ' if uncommitted else ''}{commit[:8]} {subject}"


def describe_machine(machine: Machine) -> str:
    gpus = [f"{number} × {name}" for name, number in Counter(machine.gpus).items()]
    parts = [
        f"{machine.cores} × {machine.cpu}" if machine.cores else machine.cpu,
        format_value(machine.memory_bytes, "bytes"),
        *gpus,
        *([f"driver {machine.driver}"] if machine.driver else []),
        machine.os,
    ]
    used = (
        gpu.label + (f" at {gpu.clock_mhz:,} MHz" if gpu.clock_mhz else "")
        for gpu in machine.used_gpus
    )
    using = f", using {' and '.join(used)}" if machine.used_gpus else ""
    return f"{machine.name} ({', '.join(parts)}){using}"


def _values(result: Result) -> tuple[str, str]:
    """Base's and head's values, with enough digits to show a change that was called."""
    if result.traced:
        return "", ""
    if result.verdict in (Verdict.REGRESSED, Verdict.IMPROVED):
        base, head = format_apart(result.base, result.head, result.unit)
    else:
        base, head = (format_value(value, result.unit) for value in (result.base, result.head))
    return one_line(base), one_line(head)


def _change(result: Result) -> tuple[str, str]:
    if result.base is None or result.head is None:
        return "", ""
    if result.traced and result.base == result.head:
        return "same", ""
    if result.traced:
        is_sized = result.ratio is not None and result.ratio < 2
        return f"differs by {(result.ratio or 1) - 1:.0e}" if is_sized else "differs", ""
    ends: Sequence[str]
    if is_absolute(result) or result.ratio is None:
        change = _signed(result.head - result.base, result.unit)
        ends = [_signed(end, result.unit) for end in result.difference_interval or ()]
    else:
        change = format_change(result.ratio)
        ends = [format_change(end) for end in result.interval or ()]
    if not result.difference_interval:
        return change, ""
    low, high = result.difference_interval
    return change, "exact" if low == high else " to ".join(ends)


def _signed(value: float, unit: str) -> str:
    return ("+" if value > 0 else "") + one_line(format_value(value, unit))


def _without_shared_parts(name: str, source: str) -> str:
    function, bracket, arguments = name.partition("(")
    scope, _, method = function.rpartition(".")
    shared = source.startswith(f"{scope}.") and source.endswith(bracket + arguments)
    return method if shared else name
