"""How `compare` does on a training step with two gloo ranks, and on a compiled one.

    python -m tools.training_trials                      # every scenario, in turns
    python -m tools.training_trials slow-rank-1 --trials 3

Each trial is a new repository, compared at default settings with all of the workload's metrics.
Every comparison is printed and appended to the log as it ends. The summary covers the whole log.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.repos import Repo

RANKS = 'world_size, parallel = 2, "ddp"'
# The settings, the rank that is slowed by 10%, and the number of trials.
SCENARIOS = {
    "slow-rank-0": (RANKS, 0, 10),
    "slow-rank-1": (RANKS, 1, 10),
    "ranks-harmless": (RANKS, None, 20),
    "fsdp-harmless": ('world_size, parallel = 2, "fsdp"', None, 5),
    "compiled-harmless": ("compile = True", None, 20),
}
# Inductor's probes of the processor start interpreters of their own, and no metric includes them.
NO_PROBING = {"TORCHINDUCTOR_VEC_ISA_OK": "1"}
SUITE = """
    from stepwatch.workloads import TrainStep
    import model

    class Step(TrainStep):
        vocab_size, backend = 256, "cpu"
        {settings}

        def make_model(self):
            return model.make()

        def make_optimizer(self, network):
            return model.stretched(network, super().make_optimizer(network))
"""
MODEL = """
    import os, time
    from torch import nn
    {padding}

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.LayerNorm(128)
            self.up, self.down = nn.Linear(128, 512), nn.Linear(512, 128)

        def widen(self, x):
            return nn.functional.gelu(self.up(self.norm(x)))

        def forward(self, x):
            {name} = {widened}
            return x + self.down({name})

    def make():
        return nn.Sequential(nn.Embedding(256, 128), Block(), Block(), nn.Linear(128, 256))

    def stretched(network, optimizer):
        "One rank spins for a tenth of its step. The job slows by less if the other rank is late."
        began = [0.0]

        def note(*_):
            began[0] = time.perf_counter()

        def spin(*_):
            end = began[0] + 1.1 * (time.perf_counter() - began[0])
            while time.perf_counter() < end:
                pass

        if os.environ.get("RANK") == "{slow_rank}":
            network.register_forward_pre_hook(note)
            optimizer.register_step_post_hook(spin)
        return optimizer
"""


def model_text(slow_rank):
    """With a harmless edit: other names, other lines, and half of the time a helper."""
    helpers = (f"unused_{random.randrange(10**6)} = {i}" for i in range(random.randrange(1, 9)))
    name = f"hidden_{random.randrange(10**6)}"
    widened = random.choice(["self.widen(x)", "nn.functional.gelu(self.up(self.norm(x)))"])
    padding = "\n    ".join(helpers)
    return MODEL.format(padding=padding, name=name, widened=widened, slow_rank=slow_rank)


def trial(scenario):
    settings, slow_rank, _ = SCENARIOS[scenario]
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder, "project"))
        suite = SUITE.format(settings=settings)
        repo.commit({"benchmarks/train.py": suite, "model.py": model_text(None)})
        repo.commit({"model.py": model_text(slow_rank)})
        began = time.monotonic()
        done = repo.compare("HEAD~1", "HEAD", "--no-explain", env=NO_PROBING)
    fields = ("verdict", "base", "head", "pairs", "fails_gate", "reason")
    rows = {
        name.partition("track_")[2]: {field: row[field] for field in fields}
        for name, row in done.rows.items()
        if not row["derived_from"]
    }
    assert rows, done.stderr
    return {"scenario": scenario, "took_s": time.monotonic() - began, "rows": rows}


def describe(done):
    rows = done["rows"]
    step = rows["step_time"]
    ratio = f"{step['head'] / step['base']:.3f}" if step["base"] and step["head"] else "no"
    others = {name: row["verdict"] for name, row in rows.items() if row["verdict"] != "unchanged"}
    others.pop("step_time", None)
    return (
        f"{done['scenario']}: {done['took_s']:.0f} s, step_time {step['verdict']} "
        f"({ratio} ratio, {step['pairs']} pairs), the others {others or 'unchanged'}"
    )


def summarize(trials):
    print(
        "| Scenario | Comparisons | Step time rightly decided | With a false alarm | Median time |"
    )
    print("|---|---|---|---|---|")
    for scenario, (_, slow_rank, _) in SCENARIOS.items():
        if own := [each for each in trials if each["scenario"] == scenario]:
            truth, planted = ("unchanged", "") if slow_rank is None else ("regressed", "step_time")
            right = sum(each["rows"]["step_time"]["verdict"] == truth for each in own)
            alarms = sum(
                any(row["fails_gate"] for name, row in each["rows"].items() if name != planted)
                for each in own
            )
            took_s = statistics.median(each["took_s"] for each in own)
            print(f"| {scenario} | {len(own)} | {right} | {alarms} | {took_s:.0f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--trials", type=int, help="of each; 0 only prints the summary")
    parser.add_argument("--log", type=Path, default=Path(".asv/training-trials.jsonl"))
    options = parser.parse_args()
    counts = {
        name: SCENARIOS[name][2] if options.trials is None else options.trials
        for name in options.scenarios or SCENARIOS
    }
    options.log.parent.mkdir(parents=True, exist_ok=True)
    with options.log.open("a", buffering=1) as log:
        for number in range(max(counts.values())):
            for scenario in (name for name, count in counts.items() if number < count):
                print(json.dumps(done := trial(scenario)), file=log)
                print(describe(done), flush=True)
    summarize(list(map(json.loads, options.log.read_text().splitlines())))


if __name__ == "__main__":
    main()
