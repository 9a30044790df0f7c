"""The one reader of asv's result files, formats 1 and 2. Nothing here writes."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from stepwatch.errors import UserError
from stepwatch.history.storage.records import Warn

Json = dict[str, Any]
Axes = tuple[tuple[str, ...], ...]
Combination = tuple[str, ...]

ASV_FORMAT = 2
_STATS = ("ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat")
CELL_COLUMNS = ("result", *(f"stats_{name}" for name in _STATS), "samples")
_MAX_COMBINATIONS = 100_000
# asv's converter insists on the first three, though no value depends on them. Without the last
# it would make up a name for the environment, while the file's name has the true one.
_OPTIONAL_IN_FORMAT_1: Json = {"params": {}, "python": "", "requirements": {}, "env_name": None}


class DamagedError(ValueError):
    """The text is not what asv writes."""


class ResultRow(msgspec.Struct, frozen=True, gc=False):
    """One benchmark at one commit, in asv's columns. A list has an item for each combination."""

    result: list[Any] | None = None  # asv writes null for a failure, and NaN for a skip.
    params: tuple[tuple[Any, ...], ...] | None = None
    version: str | int | None = None
    started_at: int | float | None = None  # in milliseconds
    duration: Any = None
    stats_ci_99_a: list[float | None] | None = None
    stats_ci_99_b: list[float | None] | None = None
    stats_q_25: list[Any] | None = None
    stats_q_75: list[Any] | None = None
    stats_number: list[Any] | None = None
    stats_repeat: list[Any] | None = None
    samples: list[Any] | None = None
    profile: Any = None

    @property
    def axes(self) -> Axes:
        return as_axes(self.params)

    @property
    def cells(self) -> dict[Combination, Json]:
        """Each combination that was tried, with its items by column."""
        columns = {name: column for name in CELL_COLUMNS if (column := getattr(self, name))}
        cells = {}
        for i, key in enumerate(combinations(self.axes)):
            cell = {name: column[i] for name, column in columns.items() if i < len(column)}
            if has_value(cell) or cell.get("samples") != []:
                cells[key] = cell
        return cells


@dataclass(frozen=True)
class ResultContent:
    header: Json
    rows: dict[str, ResultRow]  # by benchmark


@dataclass(frozen=True)
class ResultFile:
    """One commit on one machine and environment."""

    commit: str
    date: datetime
    machine: str
    environment: str
    facts: Mapping[str, str]  # What the machine and the environment were made of.


class _ResultHeader(msgspec.Struct):
    commit_hash: str
    date: float
    env_name: str | None = None
    params: Json = {}
    requirements: Json = {}
    env_vars: Json = {}

    @property
    def moment(self) -> datetime:
        return datetime.fromtimestamp(self.date / 1000, UTC)


def decode(stored: bytes) -> Json:
    try:
        try:
            content = msgspec.json.decode(stored)
        except msgspec.DecodeError:
            content = json.loads(stored)  # Slower, but it reads asv's bare NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise DamagedError("not a JSON object")
    return content


def parse_object(stored: bytes, name: str) -> Json:
    """Any of asv's files. `name` is for messages."""
    content = decode(stored)
    if not isinstance(content.get("version"), int) or content["version"] < 1:
        raise DamagedError("it has no format version")
    if content["version"] > ASV_FORMAT:
        raise UserError(f"{name} has asv format {content['version']}. Upgrade stepwatch.")
    return content


def parse_result(stored: bytes, name: str) -> ResultContent:
    """A result file of format 1 or 2, as format 2."""
    header = parse_object(stored, name)
    try:
        header = _upgraded(header) if header["version"] == 1 else header
        columns, table = header.pop("result_columns", ()), header.pop("results")
        if table and "result" not in columns:
            raise ValueError('"result_columns" names no "result"')
        rows = {key: _parse_row(key, columns, values) for key, values in table.items()}
        header["durations"] = dict(header.get("durations", {}))
        known = msgspec.convert(header, _ResultHeader)
        if not (re.fullmatch("[0-9a-f]{4,64}", known.commit_hash) and known.moment):
            raise ValueError(f"{known.commit_hash!r:.80} is not a commit hash")
    except Exception as error:  # asv's converter raises what it likes
        raise DamagedError(f"it is not an asv result ({error})") from None
    return ResultContent(header, rows)


def result_paths(results_dir: Path, machine: str | None = None) -> list[Path]:
    paths = (results_dir / machine).glob("*.json") if machine else results_dir.glob("*/*.json")
    return sorted(p for p in paths if p.name != "machine.json" and not p.name.startswith("."))


def read_result_files(
    paths: Sequence[Path], warn: Warn
) -> Iterator[tuple[ResultFile, dict[str, ResultRow]]]:
    """Each file in turn, so that a long history's samples are never all in memory."""
    for path in paths:
        try:
            content = parse_result(path.read_bytes(), "it")
        except (OSError, DamagedError, UserError) as error:
            warn(f"skipped {path}: {getattr(error, 'strerror', None) or error}")
        else:
            header = msgspec.convert(content.header, _ResultHeader)
            if 1e9 <= header.date < 1e10:  # in seconds, any day since 2001
                warn(f'{path} is dated 1970. Give its "date" in milliseconds, and not in seconds.')
            yield _describe(header, path), content.rows


def as_axes(params: Any) -> Axes:
    return tuple(tuple(map(str, axis)) for axis in params or ())


def combinations(params: Sequence[Sequence[str]]) -> list[Combination]:
    """The combinations of parameters, in the order of a row's values."""
    _count_combinations(params)
    return list(itertools.product(*params))


def has_value(cell: Json) -> bool:
    return isinstance(value := cell.get("result"), int | float) and not math.isnan(value)


def _count_combinations(params: Sequence[Sequence[str]]) -> int:
    if (count := math.prod(map(len, params))) > _MAX_COMBINATIONS:
        raise DamagedError(f"a benchmark has over {_MAX_COMBINATIONS:,} parameter sets")
    return count


def _upgraded(content: Json) -> Json:
    from asv.results import Results  # Slow to import, and few histories need it.

    upgraded: Json = Results.update_to_2(_OPTIONAL_IN_FORMAT_1 | content)
    return upgraded


def _parse_row(name: str, columns: Sequence[str], values: list[Any]) -> ResultRow:
    """A stored row follows `columns`, less any nulls at its end."""
    row = msgspec.convert(dict(zip(columns, values, strict=False)), ResultRow)
    count = _count_combinations(row.params) if row.params else 1
    if row.result is not None and count and len(row.result) != count:
        raise ValueError(f"{name} has {len(row.result)} results for {count} parameter sets")
    for value in row.result or ():
        if type(value) is int:
            float(value)  # JSON sets no limit to a whole number
    return row


def _describe(header: _ResultHeader, path: Path) -> ResultFile:
    facts = header.params | header.requirements | header.env_vars
    return ResultFile(
        commit=header.commit_hash,
        date=header.moment,
        machine=str(facts.pop("machine", None) or path.parent.name),
        environment=header.env_name or path.stem.partition("-")[2],
        facts={key: str(fact) for key, fact in facts.items() if fact not in (None, "")},
    )
