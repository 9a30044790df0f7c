"""Compare each planted slowdown with its base, and print whether its line is blamed first.

python -m tools.blame_trials [NAME ...] [--judged] [--log FILE]

Each is taken to have regressed after three pairs, so that a busy machine spends its time on the
causes and not on the verdict. With --judged it has to earn that verdict as well.
"""

import argparse
import contextlib
import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import stepwatch
from stepwatch.comparing import judging
from stepwatch.report.causes import whys
from stepwatch.stats.paired.estimate import Pair
from stepwatch.stats.paired.verdict import Judgement, Verdict, judge
from tests.repos import Repo
from tools.blame_trials.project import FILES, PLANTS

_PAIRS = 3


def _regressed(pairs: Sequence[Pair], *arguments: Any) -> Judgement:
    found = judge(pairs, *arguments)
    return dataclasses.replace(found, verdict=Verdict.REGRESSED, settled=len(pairs) >= _PAIRS)


def trial(repo: Repo, name: str) -> tuple[bool, str]:
    plant = PLANTS[name]
    repo.write(FILES | {plant.file: plant.text})
    (row,) = stepwatch.compare("HEAD", config=repo.path / "asv.conf.json").results
    blamed = [f"{cause.file}:{cause.line}" for cause in row.causes[:1]]
    right = blamed == [f"{plant.file}:{plant.line}"]
    measured_ms = 1e3 * ((row.head or 0) - (row.base or 0))
    listed_ms = 1e3 * sum(cause.head_seconds - cause.base_seconds for cause in row.causes)
    summary = (
        f"{name:<28} {'right' if right else 'WRONG'}  {row.verdict}  planted at {plant.file}:"
        f"{plant.line}  measured {measured_ms:+.1f} ms, causes {listed_ms:+.1f} ms"
    )
    return right, "\n    ".join([summary, *map(str, whys(row))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PLANTS), metavar="NAME")
    parser.add_argument("--judged", action="store_true")
    parser.add_argument("--log", type=argparse.FileType("a"), default="-")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PLANTS):
        parser.error(f"there is no plant {min(unknown)!r}. Use one of: {', '.join(PLANTS)}")
    given = mock.patch.object(judging, "judge", _regressed)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.nullcontext() if options.judged else given,
    ):
        repo = Repo(Path(folder, "repo"))
        repo.commit(FILES)
        score = 0
        for name in options.names:
            right, summary = trial(repo, name)
            score += right
            print(summary, file=options.log, flush=True)
    print(f"{score} of {len(options.names)} right", file=options.log)


if __name__ == "__main__":
    main()
