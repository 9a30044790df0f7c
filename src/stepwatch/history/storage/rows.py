"""The content of an asv result file, and how two of them merge. Nothing here touches the disk."""

import json
import math
from dataclasses import dataclass
from typing import Any

from stepwatch.errors import UserError
from stepwatch.history.storage.asv_format import (
    ASV_FORMAT,
    Combination,
    DamagedError,
    Json,
    as_table,
    combinations,
    decode,
)

_STATS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
_CELL_COLUMNS = ("result", *(f"stats_{name}" for name in _STATS), "samples")
_COLUMNS = ("result", "params", "version", "started_at", "duration", *_CELL_COLUMNS[1:], "profile")
# asv stores a combination that it left out as a skip. No samples at all tell ours from a true skip.
_UNMEASURED: Json = {"result": math.nan, "samples": []}


@dataclass(frozen=True)
class Row:
    """One benchmark at one commit."""

    params: list[list[str]]
    version: str | None
    started_at_ms: int | None
    cells: dict[Combination, Json]  # by column; only the combinations that were tried
    duration_s: float | None = None
    profile: str | None = None


@dataclass(frozen=True)
class Content:
    header: Json
    rows: dict[str, Row]


def parse_object(text: bytes, name: str) -> Json:
    """Any of asv's files. `name` is for messages."""
    content = decode(text)
    if not isinstance(content.get("version"), int):
        raise DamagedError("it has no format version")
    if content["version"] > ASV_FORMAT:
        raise UserError(f"{name} has asv format {content['version']}. Upgrade stepwatch.")
    return content


def parse_result(text: bytes, name: str) -> Content:
    table = as_table(parse_object(text, name))
    try:
        rows = {
            benchmark: _parse_row(dict(zip(table.columns, values, strict=False)))
            for benchmark, values in table.rows.items()
        }
        durations = dict(table.header.get("durations", {}))
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise DamagedError(f"it is not an asv result ({error})") from None
    return Content(table.header | {"durations": durations}, rows)


def dump_result(file: Content) -> str:
    results = {name: _dump_row(row) for name, row in sorted(file.rows.items())}
    body = {"result_columns": _COLUMNS, "results": results, "version": ASV_FORMAT}
    return json.dumps(file.header | body, sort_keys=True)


def add_results(old: Content, new: Content) -> Content:
    """`new` replaces the cells that it has, and the rest of `old` stays."""
    rows = old.rows | {
        name: _join(old.rows.get(name), row, keep_values=False) for name, row in new.rows.items()
    }
    return Content(_join_headers(old, new), rows)


def merge_results(first: Content, second: Content) -> Content:
    """Two writers' files as one. The order of the arguments does not matter."""
    rows = first.rows | second.rows
    for name in first.rows.keys() & second.rows.keys():
        older, newer = sorted([first.rows[name], second.rows[name]], key=_row_age)
        rows[name] = _join(older, newer, keep_values=True)
    return Content(_join_headers(*sorted([first, second], key=_file_age)), rows)


def _row_age(row: Row) -> tuple[int, int, str]:
    return row.started_at_ms or 0, len(row.cells), json.dumps(_dump_row(row))


def _file_age(file: Content) -> tuple[int, str]:
    latest_ms = max((row.started_at_ms or 0 for row in file.rows.values()), default=0)
    return latest_ms, json.dumps(file.header, sort_keys=True)


def _join_headers(old: Content, new: Content) -> Json:
    commits = old.header["commit_hash"], new.header["commit_hash"]
    if commits[0] != commits[1]:
        raise UserError(
            f"commits {commits[0]} and {commits[1]} start alike, so asv gives their results one "
            "file name. Leave one of them out."
        )
    return new.header | {"durations": old.header["durations"] | new.header["durations"]}


def _join(old: Row | None, new: Row, *, keep_values: bool) -> Row:
    if old is None or old.version != new.version or len(old.params) != len(new.params):
        return new
    cells = old.cells | new.cells
    if keep_values:
        cells |= {
            key: cell
            for key, cell in old.cells.items()
            if _has_value(cell) and not _has_value(cells[key])
        }
    params = [
        list(dict.fromkeys(ours + theirs))
        for ours, theirs in zip(new.params, old.params, strict=True)
    ]
    profile = new.profile or old.profile
    return Row(params, new.version, new.started_at_ms, cells, new.duration_s, profile)


def _has_value(cell: Json) -> bool:
    return isinstance(value := cell.get("result"), int | float) and not math.isnan(value)


def _parse_row(columns: Json) -> Row:
    params = [list(values) for values in columns.get("params") or []]
    cells = {}
    for i, key in enumerate(combinations(params)):
        cell = {name: columns[name][i] for name in _CELL_COLUMNS if columns.get(name)}
        if _has_value(cell) or cell.get("samples") != []:
            cells[key] = cell
    started_at_ms = int(columns["started_at"]) if columns.get("started_at") else None
    extras = columns.get("duration"), columns.get("profile")
    return Row(params, columns.get("version"), started_at_ms, cells, *extras)


def _dump_row(row: Row) -> list[Any]:
    columns: Json = {
        "params": row.params,
        "version": row.version,
        "started_at": row.started_at_ms,
        "duration": row.duration_s,
        "profile": row.profile,
    }
    cells = [row.cells.get(key, _UNMEASURED) for key in combinations(row.params)]
    for name in _CELL_COLUMNS:
        if any(cell.get(name) is not None for cell in cells):
            columns[name] = [cell.get(name) for cell in cells]
    values = [columns.get(name) for name in _COLUMNS]
    while values[-1] is None:
        values.pop()
    return values
