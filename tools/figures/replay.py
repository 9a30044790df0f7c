"""False alarms and coverage of the whole sampler, on this machine's own noise.

It records long pairs of the ten small ML operations, with equal code on both sides. The real
scheduler and judge then run whole comparisons on the simulated pool. Each of their pairs replays a
recorded one from a random turn on, with the sides shuffled.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from tests.measure.simulated import Program, World
from tests.yardstick.make_repo import make_repo

Pair = list[list[float]]  # the seconds of each turn, for each side
RECORDS = """
import json, runpy
from stepwatch.comparing.judging import Judge
from stepwatch.measure.sampling.jobs import Job

def complete(job, pair, metrics, real=Job.complete):
    real(job, pair, metrics)
    times = [[sample.readings[""].value for sample in own] for own in pair.samples.values()]
    with open({file!r}, "a") as file:
        print(json.dumps([job.cell.name, pair.pace.calls, times]), file=file)

Job.complete, Judge.need = complete, lambda judge, metric: 1.0
Job.window_for = lambda job, metrics: 64 * job.pace.calls if job.pace else 0
runpy.run_module("stepwatch", run_name="__main__")
"""


def record(file: Path, seconds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commits = make_repo(repo := Path(folder, "repo"), [{}, {}], 0)
        program = [sys.executable, "-c", RECORDS.format(file=str(file.resolve()))]
        flags = ("--budget", str(seconds), "--no-explain")
        subprocess.run([*program, "compare", *commits, *flags], cwd=repo)


def replaying(pairs: list[Pair], ratio: float, rng: random.Random) -> Program:
    """One call stands for a recorded turn."""
    drawn: dict[object, tuple[Pair, int]] = {}

    def call_s(worker: Any) -> float:
        if worker.pair not in drawn:
            sides = rng.sample(rng.choice(pairs), 2)
            drawn[worker.pair] = sides, rng.randrange(len(sides[0]))
        sides, start = drawn[worker.pair]
        times = sides[worker.is_head]
        time_s: float = times[(start + worker.calls) % len(times)]
        return time_s * ratio if worker.is_head else time_s

    return Program(call_s, set_up_s=0.04)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=90)
    parser.add_argument("--comparisons", type=int, default=300)
    parser.add_argument("--samples", type=Path, default=Path(".asv/figures/replay.jsonl"))
    options = parser.parse_args()
    if not options.samples.exists():
        options.samples.parent.mkdir(parents=True, exist_ok=True)
        record(options.samples, options.seconds)
    recorded: dict[str, list[Pair]] = {}
    for name, calls, sides in map(json.loads, options.samples.read_text().splitlines()):
        recorded.setdefault(name, []).append([[calls * time for time in own] for own in sides])
    print(f"{sum(map(len, recorded.values()))} recorded pairs")
    for ratio, count in ((1.0, options.comparisons), (1.05, options.comparisons // 5)):
        counts: Counter[str] = Counter()
        for rng in map(random.Random, range(count)):
            programs = {name: replaying(pairs, ratio, rng) for name, pairs in recorded.items()}
            rows = World(**programs).run(30).values()
            counts["comparisons"] += 1
            counts["with a regressed row"] += any(row.verdict == "regressed" for row in rows)
            counts["incomplete"] += any(row.incomplete for row in rows)
            counts["rows"] += len(rows)
            counts["regressed"] += sum(row.verdict == "regressed" for row in rows)
            counts["covered"] += sum(row.interval[0] <= ratio <= row.interval[1] for row in rows)
        print(f"ratio {ratio}: {', '.join(f'{n} {what}' for what, n in counts.items())}")


if __name__ == "__main__":
    main()
