"""The result of `stepwatch diff`."""

from typing import Literal

import msgspec

from stepwatch.results.comparison import Result


class RecordedResult(Result, frozen=True, kw_only=True):
    machine: str
    environment: str
    anchored: bool = False  # base and head are anchored values, which the machine does not move


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    base: str
    head: str
    base_subject: str | None  # unknown without the repository
    head_subject: str | None
    results: tuple[RecordedResult, ...]  # worst news first; a derived metric follows its source
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        if any(result.fails_gate for result in self.results):
            return 1
        return 0 if any(result.head is not None for result in self.results) else 2
