"""Every result of a folder in a few long arrays, from which the series are cut."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import UserError
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.history.storage.reader import (
    ResultFile,
    ResultRow,
    combinations,
    read_result_files,
    result_paths,
)
from stepwatch.history.storage.records import Warn

Floats = NDArray[np.float64]
Integers = NDArray[np.intp]
Case = tuple[str, tuple[str, ...]]  # a benchmark and its parameters

FAILED = math.inf
UNVERSIONED = 0


@dataclass(frozen=True)
class ResultColumns:
    """All results of a folder. The arrays have one entry for each."""

    files: list[ResultFile]
    cases: list[Case]
    versions: list[str | None]
    file_ids: Integers
    case_ids: Integers
    version_ids: Integers
    numbers: Floats  # A row each: value, and its 99% interval's low and high.

    def only(self, kept: Sequence[int]) -> "ResultColumns":
        """A table with these files, in this order. The results of the others get the file id −1."""
        renumbered = np.full(len(self.files) + 1, -1)  # the last is for those that have it already
        renumbered[list(kept)] = np.arange(len(kept))
        return replace(
            self, files=[self.files[i] for i in kept], file_ids=renumbered[self.file_ids]
        )


class _Numbering:
    """Numbers each case at each version. Most rows repeat the layout of the file before."""

    def __init__(self, benchmarks: Mapping[str, Benchmark]) -> None:
        self.keys: dict[tuple[Case, str | None], int] = {}
        self._benchmarks = benchmarks
        self._latest: dict[str, tuple[object, list[int]]] = {}

    def of(self, name: str, row: ResultRow) -> list[int]:
        layout = (row.params, row.version, row.result is None)
        if (latest := self._latest.get(name)) and latest[0] == layout:
            return latest[1]
        axes = row.axes
        if row.result is None and not axes and name in self._benchmarks:
            axes = self._benchmarks[name].axes  # A failed build records no parameters.
        version = None if row.version is None else str(row.version)
        keys = [((name, params), version) for params in combinations(axes)]
        numbers = [self.keys.setdefault(key, len(self.keys)) for key in keys]
        self._latest[name] = (layout, numbers)
        return numbers


def read_columns(
    results_dir: Path, benchmarks: Mapping[str, Benchmark], warn: Warn, machine: str | None = None
) -> ResultColumns:
    numbering = _Numbering(benchmarks)
    files, key_ids, numbers = [], [], []
    for file, rows in read_result_files(result_paths(results_dir, machine), warn):
        file_keys, file_numbers = _flatten(rows, numbering)
        files.append(file)
        key_ids.append(file_keys)
        numbers.append(file_numbers)
    keys = numbering.keys
    if not keys:
        raise UserError(
            f"{results_dir} holds no results. Record some with `stepwatch run`, or pass --results "
            "the folder that has benchmarks.json and a folder for each machine."
        )
    cases: dict[Case, int] = {}
    versions: dict[str | None, int] = {None: UNVERSIONED}
    case_of = np.array([cases.setdefault(case, len(cases)) for case, _ in keys])
    version_of = np.array([versions.setdefault(each, len(versions)) for _, each in keys])
    ids = np.concatenate(key_ids)
    file_ids = np.repeat(np.arange(len(files)), [len(each) for each in key_ids])
    columns = (file_ids, case_of[ids], version_of[ids], np.concatenate(numbers))
    return ResultColumns(files, list(cases), list(versions), *columns)


def _flatten(rows: Mapping[str, ResultRow], numbering: _Numbering) -> tuple[Integers, Floats]:
    ids: list[int] = []
    values: list[object] = []
    lows: list[float | None] = []
    highs: list[float | None] = []
    untried: list[int] = []
    for name, row in rows.items():
        if not (own := numbering.of(name, row)):
            continue
        if row.samples and [] in row.samples:
            tried = row.cells
            untried += [
                i for i, key in enumerate(combinations(row.axes), len(ids)) if key not in tried
            ]
        ids += own
        size, low, high = len(own), row.stats_ci_99_a, row.stats_ci_99_b
        values += row.result or [FAILED] * size
        lows += low if low and len(low) == size else [math.nan] * size
        highs += high if high and len(high) == size else [math.nan] * size
    if set(map(type, values)) - {float, int}:
        values = [value if isinstance(value, (float, int)) else FAILED for value in values]
    keys, numbers = np.array(ids, np.intp), np.array([values, lows, highs], np.float64).T
    # A case that a run left out is stored like a skipped one, but is no result.
    return np.delete(keys, untried), np.delete(numbers, untried, 0)
