"""One comparison in a fresh repository, and what came of it."""

import contextlib
import json
import random
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tests.repos import run_module
from tests.yardstick.make_repo import git, make_repo
from tools.hogs import hogs
from tools.side_by_side.scenarios import Scenario

_JUDGED = ("regressed", "improved", "unchanged", "inconclusive")
_ASV_ROUNDS = 2
_ASV_REGRESSION = re.compile(r"^\| \+ .*time_op\('(\w+)'\)", re.MULTILINE)
_ASV_ENDINGS = ("NOT SIGNIFICANTLY CHANGED", "CHANGED SIGNIFICANTLY")


class Row(msgspec.Struct, frozen=True):
    planted: float  # the true ratio
    verdict: str
    interval: tuple[float, float] | None = None
    pairs: int = 0
    causes: int = 0


class Trial(msgspec.Struct, frozen=True):
    source: str  # git's hash of the `src` folder that was tried
    scenario: str
    seed: int
    took_s: float
    rows: dict[str, Row]
    asv_sampling_s: float = 0.0


def run_trial(name: str, scenario: Scenario, seed: int, previous: Trial | None) -> Trial:
    sampling_s = 0.0
    if scenario.tool == "tuned asv":
        # What start-up left of the budget last time, and never less than a tenth of it.
        least_s = scenario.budget_s / 10
        previous = previous or _run(name, scenario, seed, least_s)
        sampling_s = max(scenario.budget_s - previous.took_s + previous.asv_sampling_s, least_s)
    return _run(name, scenario, seed, sampling_s)


def source_hash() -> str:
    return git(Path(__file__).parent, "rev-parse", "HEAD:src")


def _run(name: str, scenario: Scenario, seed: int, sampling_s: float) -> Trial:
    operations = scenario.operations
    slowed = random.Random(seed).sample(operations, min(scenario.slowed, len(operations)))
    planted = {operation: 1 + scenario.slowdown * (operation in slowed) for operation in operations}
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder, "repo")
        slowdowns = [{}, dict.fromkeys(slowed if scenario.slowdown else [], scenario.slowdown)]
        shape = {"module": scenario.module, "operations": operations, "threads": scenario.threads}
        commits = make_repo(repo, slowdowns, seed, suite=scenario.suite, **shape)
        if scenario.tool != "stepwatch":
            run_module("asv", "machine", "--yes", cwd=repo, env={"HOME": folder})
        with hogs(switching=True) if scenario.hog else contextlib.nullcontext():
            began = time.monotonic()
            if scenario.tool == "stepwatch":
                rows = _stepwatch(repo, commits, planted, scenario)
            else:
                rows = _asv(repo, commits, planted, sampling_s)
            took_s = time.monotonic() - began
    return Trial(source_hash(), name, seed, took_s, rows, sampling_s)


def _stepwatch(
    repo: Path, commits: Sequence[str], planted: dict[str, float], scenario: Scenario
) -> dict[str, Row]:
    report = repo.with_name("report.json")
    limits = ["--budget", scenario.budget_s, "--no-explain"] if scenario.budget_s else []
    flags = [*limits, "--json", report, *scenario.flags]
    done = run_module("stepwatch", "compare", *commits, *flags, cwd=repo)
    if not report.exists():
        raise SystemExit(done.stderr)
    results = {row["name"].split("'")[1]: row for row in json.loads(report.read_text())["results"]}
    if set(results) != set(planted) or any(
        row["verdict"] not in _JUDGED for row in results.values()
    ):
        raise SystemExit(done.stdout)
    return {
        operation: Row(
            planted[operation], row["verdict"], row["interval"], row["pairs"], len(row["causes"])
        )
        for operation, row in results.items()
    }


def _asv(
    repo: Path, commits: Sequence[str], planted: dict[str, float], sampling_s: float
) -> dict[str, Row]:
    """At its defaults, unless it is given `sampling_s` to spend on samples."""
    flags = []
    if sampling_s:
        # Its fork server then holds what stepwatch preloads, and more time is left for samples.
        (repo / "benchmarks/__init__.py").write_text("import torch._dynamo\n")
        each_s = sampling_s / (2 * _ASV_ROUNDS * len(planted))
        flags = ["--launch-method", "forkserver", "--factor", "1.02"]
        flags += ["-a", f"rounds={_ASV_ROUNDS}", "-a", f"repeat=(10,100000,{each_s})"]
    home = {"HOME": str(repo.parent)}
    done = run_module("asv", "continuous", *commits, *flags, cwd=repo, env=home)
    if "failed" in done.stdout or not any(ending in done.stdout for ending in _ASV_ENDINGS):
        raise SystemExit(done.stdout + done.stderr)
    flagged = _ASV_REGRESSION.findall(done.stdout)
    return {
        operation: Row(ratio, "regressed" if operation in flagged else "not flagged")
        for operation, ratio in planted.items()
    }
