"""The result of `stepwatch check`, for a terminal."""

from collections import Counter

from rich.console import Console

from stepwatch.report.plain_text import one_line, printable
from stepwatch.report.terminal import aligned, print_output
from stepwatch.report.units import format_value
from stepwatch.results.check import CheckedBenchmark, SuiteCheck
from stepwatch.text import count

_HEADINGS = ("benchmark", "value", "set-up", "sample")


def print_check(check: SuiteCheck, console: Console) -> None:
    passed = [result for result in check.results if result.status == "ok"]
    if passed:
        headings, *lines = aligned([_HEADINGS, *map(_cells, passed)])
        console.print(f"  {headings}", style="dim")
        for line in lines:
            console.print(f"✓ {line}")
    for (status, error, output), names in _alike(check).items():
        if status == "skipped":
            what = names[0] if len(names) == 1 else count(len(names), "benchmark")
            console.print(f"– {what} skipped: {error}", style="dim")
            continue
        for name in names:
            console.print(f"✗ {name}", style="bold red")
        console.print(f"    {error}")
        print_output(output, console)
    counts = Counter(result.status for result in check.results)
    said = ", ".join(f"{counts[s]:,} {s}" for s in ("failed", "ok", "skipped") if counts[s])
    console.print(f"\n{said}", style="bold red" if counts["failed"] else "bold")


def _cells(result: CheckedBenchmark) -> tuple[str, ...]:
    times = (format_value(seconds, "seconds") for seconds in (result.setup_s, result.sample_s))
    return one_line(result.name), one_line(format_value(result.value, result.unit)), *times


def _alike(check: SuiteCheck) -> dict[tuple[str, str, str], list[str]]:
    """The names of those without a value, by what went wrong. Failures come last."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for result in sorted(check.results, key=lambda result: result.status == "failed"):
        if result.status != "ok":
            key = (result.status, one_line(result.error or ""), printable(result.output or ""))
            groups.setdefault(key, []).append(one_line(result.name))
    return groups
