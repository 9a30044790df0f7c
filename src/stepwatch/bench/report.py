"""Runs of `stepwatch bench` as tables in the terminal."""

from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from stepwatch.bench.fields import FIELDS, Field
from stepwatch.bench.run_file import BenchRun
from stepwatch.errors import UserError
from stepwatch.report.plain_text import one_line

Row = dict[str, Any]

_UNPAIRED = (
    "Unpaired: these runs were measured apart, so a difference may be the machine's. "
    "`stepwatch compare` gives a verdict."
)


def print_runs(runs: Sequence[BenchRun], stream: TextIO) -> None:
    """One run, or several side by side."""
    workload = runs[0].workload
    if other := {run.workload for run in runs} - {workload}:
        raise UserError(
            f"these are runs of {workload} and {min(other)}. Give runs of one workload."
        )
    width = None if stream.isatty() else 200
    console = Console(file=stream, markup=False, emoji=False, highlight=False, width=width)
    rows: list[Row] = [
        row | {"run": run.label} if runs[1:] else row for run in runs for row in run.rows
    ]
    measured: list[Row] = [row for row in rows if "error" not in row and "skipped" not in row]
    settings: Row = next((row["settings"] for row in measured if "settings" in row), {})
    shared = [] if runs[1:] else [settings.get("model"), settings.get("preset"), runs[0].label]
    console.print(one_line(" · ".join(map(str, filter(None, [workload, *shared])))), style="bold")
    if measured:
        fields = [field for field in FIELDS[workload] if any(field.key in row for row in measured)]
        wide = workload == "parity"
        console.print(_row_by_row(measured, fields) if wide else _side_by_side(measured, fields))
    for note in dict.fromkeys(_notes(rows)):
        console.print(one_line(note), soft_wrap=True)
    if runs[1:]:
        for note in _differing_settings(measured):
            console.print(one_line(note), soft_wrap=True)
        console.print(_UNPAIRED, style="yellow", soft_wrap=True)
    for row in rows:
        for key, word in (("failure", "failed"), ("error", "raised")):
            if key in row:
                console.print(
                    one_line(f"{_name(row)} {word}: {row[key]}"), style="red", soft_wrap=True
                )


def _table() -> Table:
    return Table(box=box.SIMPLE, pad_edge=False, collapse_padding=True)


def _side_by_side(rows: list[Row], fields: list[Field]) -> Table:
    table = _table()
    table.add_column(no_wrap=True)
    for row in rows:
        table.add_column(one_line(_name(row)), justify="right", overflow="fold")
    for field in fields:
        table.add_row(field.title, *(_cell(row, field) for row in rows))
    return table


def _row_by_row(rows: list[Row], fields: list[Field]) -> Table:
    table = _table()
    table.add_column(overflow="fold")
    for field in fields:
        table.add_column(field.title.replace(" ", "\n", 1), justify="right", no_wrap=True)
    for row in rows:
        cells = (_cell(row, field) for field in fields)
        table.add_row(one_line(_name(row)), *cells, style="red" if "failure" in row else None)
    return table


def _cell(row: Row, field: Field) -> str:
    value = row.get(field.key)
    try:
        return "–" if value is None else one_line(field.read(value))
    except (TypeError, ValueError):
        raise UserError(f"{field.key} cannot be {value!r}. Write the file again.") from None


def _name(row: Row) -> str:
    asked, used = row.get("requested_dtype"), row.get("dtype")
    dtype = f"{asked}→{used}" if asked and used and asked != used else used or asked or ""
    return f"{row['run'] + ': ' if 'run' in row else ''}{row['backend']} {dtype}".rstrip()


def _notes(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if "text" in row:
            yield f"{_name(row)}: {row.get('settings', {}).get('prompt')!r} → {row['text']!r}"
        yield from row.get("caveats", ())
        if row.get("checkpoint"):
            yield f"checkpoint: {row['checkpoint']}"
    limits = {
        f"{row.get('dtype')} {row['curve_tolerance']} and {row.get('gradient_tolerance')}": None
        for row in rows
        if "curve_tolerance" in row
    }
    if limits:
        yield f"tolerances of the curve and the gradient: {'; '.join(limits)}"
    for row in rows:
        place = f"{row['run']}: {row['backend']}" if "run" in row else row["backend"]
        if "device" in row:
            versions = ", ".join(map(" ".join, row.get("versions", {}).items()))
            yield f"{place}: {row['device']}; {versions}"
        for key, reason in row.get("unknown", {}).items():
            if "failure" not in row and key != "threads":
                yield f"– {reason}"
        if "skipped" in row:
            yield f"{place} skipped: {row['skipped']}"


def _differing_settings(rows: list[Row]) -> Iterator[str]:
    settings = [row.get("settings", {}) for row in rows]
    for name in sorted({name for each in settings for name in each}):
        values = dict.fromkeys(repr(each.get(name)) for each in settings)
        if len(values) > 1:
            yield f"{name} differs: {', '.join(values)}"
