"""Reads what each tool answered, as the set of things that it names."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import stepwatch
from tests.yardstick.make_repo import git
from tools.figures.inputs import PLANTED_LINE
from tools.figures.running import Output

FACTOR = 1.1  # the smallest change that asv reports by default


def report(output: Output) -> Any:
    return json.loads((output.repo.parent / "report.json").read_text())


def short(name: str) -> str:
    """Without its module and class."""
    return name.rpartition(".")[2]


def printed(pattern: str, output: Output) -> list[str]:
    return [short(name) for name in re.findall(pattern, output.text, re.MULTILINE)]


def gate(output: Output) -> Iterator[str]:
    """What fails a comparison, and what keeps it from passing."""
    for row in report(output)["results"]:
        if row["verdict"] == "broken" or row["incomplete"]:
            yield f"{short(row['name'])} is {row['verdict']}"
        elif row["fails_gate"]:
            yield short(row["name"])


def uncovered(output: Output) -> Iterator[str]:
    """As `gate`, and each interval that leaves out the ratio of the yardstick's spinning."""
    yield from gate(output)
    planted = (output.repo / "slowdown.py").read_text()
    for row in report(output)["results"]:
        operation, (low, high) = row["name"].split("'")[1], row["interval"]
        slowdown = re.search(rf"'{operation}': ([\d.]+)", planted)
        if not low <= 1 + (float(slowdown[1]) if slowdown else 0) <= high:
            yield f"an interval that misses, for {operation}"


def blamed_line(output: Output) -> Iterator[str]:
    if output.exit_code:
        yield {1: "a failure", 2: "no verdict"}[output.exit_code]
    for cause in report(output)["results"][0]["causes"][:1]:
        line = f"{cause.get('file')}:{cause.get('line')}"
        yield "the edited line" if line == (output.repo / PLANTED_LINE).read_text() else line


def blamed_package(output: Output) -> Iterator[str]:
    yield from gate(output)
    for row in report(output)["results"]:
        yield from (cause["package"] for cause in row["causes"] if cause.get("package"))


def failed_checks(output: Output) -> list[str]:
    return [short(row["name"]) for row in report(output)["results"] if row["status"] != "ok"]


def found_commit(output: Output) -> list[str]:
    found = report(output)
    if found["outcome"] != "found":
        return [found["outcome"]]
    return [_commit_name(output, commit) for commit in found["commits"]]


def recorded_rises(output: Output) -> Iterator[str]:
    """Each stored value that is above its parent's by `FACTOR`. Anchored values come first."""
    rows = stepwatch.load_history(repo=output.repo)
    rows.sort(key=lambda row: (row["name"], row["position"]))
    for old, new in itertools.pairwise(rows):
        key = "anchored" if old["anchored"] and new["anchored"] else "value"
        if old["name"] == new["name"] and new[key] > FACTOR * old[key]:
            yield f"{short(new['name'])} at {_commit_name(output, new['commit'])}"


def published_steps(output: Output) -> Iterator[str]:
    changes = json.loads((output.repo / ".asv/html/changes.json").read_text())["changes"]
    return _placed(output, ((row["name"], row["commit"]) for row in changes if row["worse"]))


def asv_published_steps(output: Output) -> Iterator[str]:
    site = output.repo / ".asv/html"
    commits = json.loads((site / "index.json").read_text())["revision_to_hash"]
    regressions = json.loads((site / "regressions.json").read_text())["regressions"]
    steps = ((row[0], commits[str(jump[1])]) for row in regressions for jump in row[-1])
    return _placed(output, steps)


def asv_slower(output: Output) -> list[str]:
    """The rows that `asv continuous` and `asv compare` mark as worse or as failed."""
    if not re.search(r"SIGNIFICANTLY|All benchmarks", output.text):
        raise ValueError("asv did not finish")
    return printed(r"^\| [+!] .*\| (\S+) +\|$", output)


def asv_found_commit(output: Output) -> list[str]:
    (commit,) = printed(r"Greatest regression found: (\w+)", output)
    return [_commit_name(output, commit)]


def pytest_slower(output: Output) -> list[str]:
    if "Comparing against benchmarks from" not in output.text:
        raise ValueError("pytest-benchmark compared nothing")
    return printed(r"(test_\w+) \(\w+\) - Field", output)


def hyperfine_finds_slower(output: Output) -> bool:
    """Whether head is slower by more than the ± that hyperfine prints."""
    base, head = report(output)["results"]
    ratio = head["mean"] / base["mean"]
    spread = ratio * math.hypot(*(side["stddev"] / side["mean"] for side in (base, head)))
    return bool(ratio - spread > 1)


def _commit_name(output: Output, commit: str) -> str:
    is_culprit = git(output.repo, "rev-parse", "culprit").startswith(commit)
    return "the culprit" if is_culprit else commit[:8]


def _placed(output: Output, steps: Iterable[tuple[str, str]]) -> Iterator[str]:
    commits = git(output.repo, "rev-list", "--reverse", "main").split()
    return (f"{short(name)} at {commits.index(commit)}" for name, commit in steps)
