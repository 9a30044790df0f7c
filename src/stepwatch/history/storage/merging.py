"""Building the text of an asv result file, and merging two. Nothing here touches the disk."""

import json
import math
from collections.abc import Mapping
from typing import Any

import msgspec

from stepwatch.errors import UserError
from stepwatch.history.storage.reader import (
    ASV_FORMAT,
    CELL_COLUMNS,
    Combination,
    Json,
    ResultContent,
    ResultRow,
    combinations,
    has_value,
)

# asv stores a combination that it left out as a skip. No samples at all tell ours from a true skip.
_UNMEASURED: Json = {"result": math.nan, "samples": []}


def with_cells(row: ResultRow, cells: Mapping[Combination, Json]) -> ResultRow:
    """The row with these cells in place of its own."""
    ordered = [cells.get(key, _UNMEASURED) for key in combinations(row.axes)]
    columns = {name: [cell.get(name) for cell in ordered] for name in CELL_COLUMNS}
    used = {name for name, column in columns.items() if any(each is not None for each in column)}
    return msgspec.structs.replace(
        row, **{name: column if name in used else None for name, column in columns.items()}
    )


def dump_result(file: ResultContent) -> str:
    results = {name: _dump_row(row) for name, row in sorted(file.rows.items())}
    body = {
        "result_columns": ResultRow.__struct_fields__,
        "results": results,
        "version": ASV_FORMAT,
    }
    return json.dumps(file.header | body, sort_keys=True)


def add_results(old: ResultContent, new: ResultContent) -> ResultContent:
    """`new` replaces the cells that it has, and the rest of `old` stays."""
    rows = old.rows | {
        name: _join(old.rows.get(name), row, keep_values=False) for name, row in new.rows.items()
    }
    return ResultContent(_join_headers(old, new), rows)


def merge_results(first: ResultContent, second: ResultContent) -> ResultContent:
    """Two writers' files as one. The order of the arguments does not matter."""
    rows = first.rows | second.rows
    for name in first.rows.keys() & second.rows.keys():
        older, newer = sorted([first.rows[name], second.rows[name]], key=_row_age)
        rows[name] = _join(older, newer, keep_values=True)
    return ResultContent(_join_headers(*sorted([first, second], key=_file_age)), rows)


def _row_age(row: ResultRow) -> tuple[float, int, str]:
    return row.started_at or 0, len(row.cells), json.dumps(_dump_row(row))


def _file_age(file: ResultContent) -> tuple[float, str]:
    latest_ms = max((row.started_at or 0 for row in file.rows.values()), default=0)
    return latest_ms, json.dumps(file.header, sort_keys=True)


def _join_headers(old: ResultContent, new: ResultContent) -> Json:
    commits = old.header["commit_hash"], new.header["commit_hash"]
    if commits[0] != commits[1]:
        raise UserError(
            f"commits {commits[0]} and {commits[1]} start alike, so asv gives their results one "
            "file name. Leave one of them out."
        )
    return new.header | {"durations": old.header["durations"] | new.header["durations"]}


def can_join(old: ResultRow, new: ResultRow) -> bool:
    """asv has one row for a benchmark. One from before there were versions goes with any."""
    is_same_version = None in (old.version, new.version) or old.version == new.version
    return is_same_version and len(old.axes) == len(new.axes)


def has_values(row: ResultRow) -> bool:
    return any(map(has_value, row.cells.values()))


def displaced(before: ResultContent, after: ResultContent) -> list[str]:
    """The benchmarks whose values had to make way for those of another version."""
    rows = before.rows.items()
    return [name for name, row in rows if has_values(row) and not can_join(row, after.rows[name])]


def _join(old: ResultRow | None, new: ResultRow, *, keep_values: bool) -> ResultRow:
    if old is None:
        return new
    if not can_join(old, new):
        return old if keep_values and has_values(old) and not has_values(new) else new
    cells = old.cells | new.cells
    if keep_values:
        cells |= {
            key: cell
            for key, cell in old.cells.items()
            if has_value(cell) and not has_value(cells[key])
        }
    params = tuple(
        tuple(dict.fromkeys(ours + theirs)) for ours, theirs in zip(new.axes, old.axes, strict=True)
    )
    kept = {"profile": new.profile or old.profile, "version": new.version or old.version}
    joined = msgspec.structs.replace(new, params=params, **kept)
    return with_cells(joined, cells)


def _dump_row(row: ResultRow) -> list[Any]:
    """The row in one layout whoever wrote it, so that equal rows give equal text."""
    row = msgspec.structs.replace(with_cells(row, row.cells), params=row.axes)
    values = list(msgspec.structs.astuple(row))
    while values[-1] is None:
        values.pop()
    return values
