"""Every result of a folder in a few long arrays, from which the series are cut."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwatch.errors import UserError
from stepwatch.forking import map_batches
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.history.storage.reader import (
    ResultFile,
    ResultRow,
    combinations,
    read_result_files,
    result_paths,
)
from stepwatch.history.storage.records import Warn

Case = tuple[str, tuple[str, ...]]  # a benchmark and its parameters

FAILED = math.inf
UNVERSIONED = 0
_MANY_BYTES, _FILES_IN_A_BATCH = 20 * 2**20, 50


@dataclass(frozen=True)
class ResultColumns:
    """The arrays have one entry for each result."""

    files: list[ResultFile]
    cases: list[Case]
    versions: list[str | None]
    file_ids: NDArray[np.intp]
    case_ids: NDArray[np.intp]
    version_ids: NDArray[np.intp]
    numbers: NDArray[np.float64]  # A row each: value, and its 99% interval's low and high.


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


class _FileBatch(NamedTuple):
    """Some files, whose results are numbered by this batch's own `keys`."""

    keys: list[tuple[Case, str | None]]
    files: list[tuple[ResultFile, NDArray[np.intp], NDArray[np.float64]]]
    warnings: list[str]


def read_columns(
    results_dir: Path, benchmarks: Mapping[str, Benchmark], warn: Warn, machine: str | None = None
) -> ResultColumns:
    paths = result_paths(results_dir, machine)
    is_large = sum(path.stat().st_size for path in paths if path.is_file()) > _MANY_BYTES
    read = partial(_read_batch, benchmarks=benchmarks)
    keys: dict[tuple[Case, str | None], int] = {}
    files, key_ids, numbers = [], [], []
    for batch in map_batches(read, paths, _FILES_IN_A_BATCH, is_large=is_large):
        for warning in batch.warnings:
            warn(warning)
        renumbered = np.array([keys.setdefault(key, len(keys)) for key in batch.keys], np.intp)
        for file, file_keys, file_numbers in batch.files:
            files.append(file)
            key_ids.append(renumbered[file_keys])
            numbers.append(file_numbers)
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
    return ResultColumns(
        files,
        list(cases),
        list(versions),
        file_ids,
        case_of[ids],
        version_of[ids],
        np.concatenate(numbers),
    )


def _read_batch(paths: Sequence[Path], benchmarks: Mapping[str, Benchmark]) -> _FileBatch:
    numbering = _Numbering(benchmarks)
    warnings: list[str] = []
    read = read_result_files(paths, warnings.append)
    files = [(file, *_flatten(rows, numbering)) for file, rows in read]
    return _FileBatch(list(numbering.keys), files, warnings)


def _flatten(
    rows: Mapping[str, ResultRow], numbering: _Numbering
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    ids: list[int] = []
    values: list[object] = []
    lows: list[float | None] = []
    highs: list[float | None] = []
    for name, row in rows.items():
        if not (own := numbering.of(name, row)):
            continue
        ids += own
        nothing = [None] * len(own)
        values += row.result or nothing
        low, high = row.stats_ci_99_a, row.stats_ci_99_b
        lows += low if low and len(low) == len(own) else nothing
        highs += high if high and len(high) == len(own) else nothing
    values = [value if isinstance(value, (float, int)) else FAILED for value in values]
    return np.array(ids, np.intp), np.array([values, lows, highs], np.float64).T
