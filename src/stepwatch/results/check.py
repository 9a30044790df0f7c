"""The result of running each benchmark once."""

from typing import Literal

import msgspec

CheckStatus = Literal["ok", "failed", "skipped", "not-run"]


class CheckedBenchmark(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    status: CheckStatus
    value: float | None = None
    unit: str = ""
    setup_s: float | None = None  # with its `setup_cache`, and a workload's warm-up
    sample_s: float | None = None
    error: str | None = None  # or the reason for a skip
    output: str | None = None


class SuiteCheck(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    commit: str
    uncommitted: bool
    environment: str
    results: tuple[CheckedBenchmark, ...]
    gpus: tuple[str, ...] = ()  # the UUIDs of the cards that were used

    @property
    def exit_code(self) -> int:
        statuses = {result.status for result in self.results}
        if "failed" in statuses:
            return 1
        return 0 if "ok" in statuses else 2
