"""The set-up that each result was measured with: its hardware, libraries and driver."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stepwatch.history.anchors import AnchorRecord
from stepwatch.history.storage.benchmarks import full_name
from stepwatch.history.storage.columns import Integers, ResultColumns
from stepwatch.history.storage.reader import ResultFile

_HARDWARE = ("arch", "cpu", "num_cpu", "ram", "gpu")

_Versions = Mapping[str, str]


def differences(old: ResultFile, new: ResultFile) -> list[str]:
    """What changed in the machine or the environment, as in "torch 2.12 → 2.13"."""
    changed = [f"{key} {old.facts[key]} → {new.facts[key]}" for key in _changed(old, new)]
    if not changed and old.environment != new.environment:
        return [f"environment {old.environment} → {new.environment}"]
    return changed


def number_setups(files: Sequence[ResultFile]) -> Integers:
    """A number for each file, which is the same where they state the same."""
    numbers: dict[object, int] = {}
    stated = ((file.environment, *file.facts.items()) for file in files)
    return np.array([numbers.setdefault(each, len(numbers)) for each in stated])


def is_other_hardware(old: ResultFile, new: ResultFile) -> bool:
    return any(key in _HARDWARE for key in _changed(old, new))


def _changed(old: ResultFile, new: ResultFile) -> list[str]:
    """The facts that differ. One that only one file states is not known to have changed."""
    if old.facts == new.facts:
        return []
    return [key for key, fact in new.facts.items() if old.facts.get(key, fact) != fact]


def with_installed_versions(table: ResultColumns, records: Sequence[AnchorRecord]) -> ResultColumns:
    """asv's files state what was asked for, and our records what was installed.

    The files are in commit order, and the records oldest first. Results that were added to a
    commit after an upgrade are given a file of their own.
    """
    by_place = defaultdict(list)
    for record in records:
        if record.versions:
            by_place[record.commit, record.machine, record.environment].append(record)
    asked, file_ids = _with_steady_ram(table.files), table.file_ids.copy()
    installed: list[_Versions] = [{} for _ in asked]
    origins = list(range(len(asked)))
    for number, file in enumerate(asked):
        for record in by_place.get((file.commit, file.machine, file.environment), ()):
            names = {*record.added, *(row.name for row in record.rows)}
            if not (installed[number] and names):
                installed[number] = record.versions
            elif record.versions != installed[number]:
                cases = [i for i, case in enumerate(table.cases) if full_name(*case) in names]
                file_ids[(table.file_ids == number) & np.isin(table.case_ids, cases)] = len(origins)
                origins.append(number)
                installed.append(record.versions)
    order = sorted(range(len(origins)), key=origins.__getitem__)
    _fill_unknown([asked[origin] for origin in origins], installed, order)
    files = [
        replace(asked[origin], facts={**asked[origin].facts, **versions})
        for origin, versions in zip(origins, installed, strict=True)
    ]
    if len(files) > len(asked):
        before, after = (set(np.unique(ids).tolist()) for ids in (table.file_ids, file_ids))
        order = [number for number in order if number in after or number not in before]
    return replace(table, files=files, file_ids=file_ids).only(order)


def _fill_unknown(
    asked: Sequence[ResultFile], installed: list[_Versions], order: list[int]
) -> None:
    """A failed build, or a run of stock asv, records no versions. That is not a change of them."""
    for numbers in (order, order[::-1]):
        nearest: dict[tuple[str, str], int] = {}
        for number in numbers:
            file = asked[number]
            other = nearest.get((file.machine, file.environment))
            if installed[number]:
                nearest[file.machine, file.environment] = number
            elif other is not None:
                stated = _changed(asked[other], file)
                installed[number] = {k: v for k, v in installed[other].items() if k not in stated}


def _with_steady_ram(files: Sequence[ResultFile]) -> list[ResultFile]:
    """A machine's memory is written in several ways, and differs a little from boot to boot."""
    seen: defaultdict[str, list[str]] = defaultdict(list)
    steady = []
    for file in files:
        ram, known = file.facts.get("ram"), seen[file.machine]
        if ram is not None and ram not in known:
            if same := next((each for each in known if _same_ram(each, ram)), None):
                file = replace(file, facts={**file.facts, "ram": same})
            else:
                known.append(ram)
        steady.append(file)
    return steady


def _same_ram(old: str, new: str) -> bool:
    sizes = []
    for text in (old, new):
        if not (match := re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)I?B?", text.upper())):
            return False
        sizes.append(float(match[1]) * 1024 ** "_KMGT".index(match[2] or "_"))
    return math.isclose(sizes[0], sizes[1], rel_tol=0.02)
