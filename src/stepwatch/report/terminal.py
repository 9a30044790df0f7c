"""A comparison as a terminal table."""

import os
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stepwatch.report.causes import Why
from stepwatch.report.plain_text import one_line
from stepwatch.report.wording import GATE_MARK, Line, Page
from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import count

_STYLES = {
    Verdict.BROKEN: "bold red",
    Verdict.REGRESSED: "bold red",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.IMPROVED: "green",
}
_HEADINGS = ("verdict", "benchmark", "base", "head", "change", "95% interval")
_OUTPUT_LINES = 12
_MOST_EMPTY_ROWS = 8
_INDENT = "    "


def make_console(stream: TextIO | None = None) -> Console:
    """A console that never wraps a name, and never reads markup into one."""
    return Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_page(page: Page, console: Console) -> None:
    print_facts(page.facts, console)
    console.print()
    # A large suite on a short budget would bury its verdicts under rows that say nothing.
    unreached = [line for line in page.lines if _is_unreached(line.result)]
    if len(unreached) <= _MOST_EMPTY_ROWS:
        print_table(page.lines, console)
    else:
        console.print(f"Not reached: {', '.join(line.name for line in unreached)}\n", style="dim")
        print_table([line for line in page.lines if not _is_unreached(line.result)], console)
        what = f"the {len(unreached):,} listed above the table"
        mark = f"  ◀ {GATE_MARK}" if any(line.result.fails_gate for line in unreached) else ""
        console.print(f"? inconclusive  {what}: the budget ran out first{mark}", style="yellow")
    for reason, names in page.skips.items():
        what = names[0] if len(names) == 1 else count(len(names), "benchmark")
        console.print(f"– skipped  {what}: {reason}", style="dim")
    console.print()
    if traces := [path for line in page.lines for path in (line.result.profiles or {}).values()]:
        folder = one_line(os.path.commonpath([Path(path).parent for path in traces]))
        console.print(f"Both sides' profiles, for Perfetto, are in {folder}", style="dim")
    for note in page.notes:
        console.print(f"Note: {note}", style="yellow")
    style = {"neutral": "bold", "bad": "bold red", "unsure": "bold yellow"}[page.tone]
    console.print(page.headline, style=style)


def _is_unreached(result: Result) -> bool:
    return result.verdict is Verdict.INCONCLUSIVE and result.base is None and result.head is None


def print_facts(facts: Iterable[tuple[str, str]], console: Console) -> None:
    for label, text in facts:
        console.print(Text.assemble((f"{label:<10}", "dim"), text))


def print_table(lines: Sequence[Line], console: Console) -> None:
    if not lines:
        return
    rows = [_HEADINGS, *map(_cells, lines)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    # Where the terminal is too narrow, long names take a line of their own.
    room = console.width - sum(widths) - 2 * (len(widths) - 1)
    if console.is_terminal and room < 0:
        widths[1] = max(widths[1] + room, len(_HEADINGS[1]))
    console.print(_row(_HEADINGS, widths, ""), style="dim")
    shown: set[str] = set()
    source = lines[0]
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        if line.derived:
            console.print(_row(_cells(line), widths, ""), style="dim")
        else:
            source = line
            row = _row(_cells(line), widths, _STYLES.get(line.result.verdict, ""))
            if line.result.fails_gate:
                row.append(f"  ◀ {GATE_MARK}", "bold red")
            console.print(row)
        if following is None or not following.derived:
            _print_details(source, console, shown)


def _print_details(line: Line, console: Console, shown: set[str]) -> None:
    for remark in line.remarks:
        console.print(_INDENT + remark)
    for position, text in enumerate(text for why in line.causes for text in _why_rows(why)):
        console.print(Text.assemble(_INDENT, "     " if position else "why: ", text))
    if line.output and line.output not in shown:
        shown.add(line.output)
        print_output(line.output, console)


def _why_rows(why: Why) -> list[Text]:
    if not why.heading:
        return [Text(item) for item in why.items]
    source = [Text(f"│ {why.source}", "cyan")] if why.source else []
    heading = Text(why.heading, "bold" if why.changed else "")
    return [heading, *source, *(Text(f"  {i}") for i in why.items)]


def print_output(output: str, console: Console) -> None:
    """The end of what a benchmark printed."""
    if tail := "\n".join(text[:300] for text in output.splitlines()[-_OUTPUT_LINES:]):
        console.print(textwrap.indent(tail, f"{_INDENT}│ ", bool), style="dim")


def _cells(line: Line) -> tuple[str, ...]:
    verdict, name = ("", f"└ {line.name}") if line.derived else (line.verdict, line.name)
    return verdict, name, line.base, line.head, line.change, line.interval


def _row(cells: Sequence[str], widths: Sequence[int], style: str) -> Text:
    gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
    row = Text.assemble((cells[0], style), gaps[0], "  ", cells[1], gaps[1])
    if cell_len(cells[1]) > widths[1] and any(cells[2:]):
        row.append("\n" + " " * (widths[0] + 2 + widths[1]))
    for column in (2, 3, 4):
        row.append(f"  {gaps[column]}")
        row.append(cells[column], style if column == 4 else "")
    row.append(f"  {cells[5]}")
    row.rstrip()
    return row


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A line for each row, with the name on the left and the figures flush right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        figures = (gap + cell for gap, cell in zip(gaps[1:], cells[1:], strict=True))
        yield "  ".join([cells[0] + gaps[0], *figures])
