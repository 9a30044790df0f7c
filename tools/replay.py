"""False alarms and coverage of the whole sampler, on this machine's own noise.

    python -m tools.replay [--seconds 90] [--comparisons 300] [--samples FILE]

It records long pairs of the ten small ML operations, with equal code on both sides. The real
scheduler and judge then run whole comparisons on the simulated pool. Each of their pairs replays a
recorded one from a random turn on, with the sides shuffled.
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from pathlib import Path

from tests.measure.simulated import Program, World
from tests.repos import run_module
from tests.yardstick.make_repo import make_repo

RECORDS = """
import json
from stepwatch.comparing.judging import Judge
from stepwatch.measure.jobs import Job

def complete(job, pair, metrics, real=Job.complete):
    real(job, pair, metrics)
    times = [[sample.readings[""].value for sample in own] for own in pair.samples.values()]
    with open({file!r}, "a") as file:
        print(json.dumps([job.cell.name, pair.pace.calls, times]), file=file)

Job.complete, Judge.need = complete, lambda judge, metric: 1.0
Job.window_for = lambda job, metrics: 64 * job.pace.calls if job.pace else 0
"""


def record(file, seconds):
    with tempfile.TemporaryDirectory() as folder:
        commits = make_repo(repo := Path(folder, "repo"), [{}, {}], 0)
        flags = ("--budget", seconds, "--no-explain")
        prelude = RECORDS.format(file=str(file.resolve()))
        run_module("stepwatch", "compare", *commits, *flags, cwd=repo, prelude=prelude)


def replaying(pairs, ratio, rng):
    """One call stands for a recorded turn."""
    drawn = {}

    def call_s(worker):
        if worker.pair not in drawn:
            sides = rng.sample(rng.choice(pairs), 2)
            drawn[worker.pair] = sides, rng.randrange(len(sides[0]))
        sides, start = drawn[worker.pair]
        times = sides[worker.is_head]
        return times[(start + worker.calls) % len(times)] * ratio**worker.is_head

    return Program(call_s, set_up_s=0.04)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=int, default=90)
    parser.add_argument("--comparisons", type=int, default=300)
    parser.add_argument("--samples", type=Path, default=Path(".asv/replay.jsonl"))
    options = parser.parse_args()
    if not options.samples.exists():
        options.samples.parent.mkdir(parents=True, exist_ok=True)
        record(options.samples, options.seconds)
    recorded = {}
    for name, calls, sides in map(json.loads, options.samples.read_text().splitlines()):
        recorded.setdefault(name, []).append([[calls * time for time in own] for own in sides])
    print(f"{sum(map(len, recorded.values()))} recorded pairs")
    for ratio, count in ((1.0, options.comparisons), (1.05, options.comparisons // 5)):
        counts = Counter()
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
