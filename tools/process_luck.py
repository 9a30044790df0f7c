"""Measure how far two processes of equal code differ, which `stats/paired/luck.py` assumes.

python -m tools.process_luck [--seconds 60]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from stepwatch.config.project import load_config
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.revisions import Revision
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.scheduler import Goal
from stepwatch.measure.session import SessionOptions, open_session
from stepwatch.progress import Progress
from stepwatch.stats.paired.estimate import Pair
from stepwatch.stats.paired.luck import FAR, VERY_FAR, sure_ratio
from tests.yardstick.make_repo import make_repo

MORE = """
import json, re, numpy as np, torch
from stepwatch.workloads import TrainStep
import subject

TEXT = " ".join(f"word{n % 977}" for n in range(20_000))
TABLE = {str(n): list(range(n % 9)) for n in range(3000)}
MEMORY = np.ones(2**23)

def time_regex(): re.findall(r"\\w+7\\b", TEXT)
def time_json(): json.loads(json.dumps(TABLE))
def time_bandwidth(): MEMORY.sum()
def time_allocate(): torch.zeros(2**22).add_(1)
def time_interpreter(): sum(n * n for n in range(50_000))

class Train(TrainStep):
    backend, vocab_size = "cpu", 512
    def make_model(self): return subject.language_model()
"""
WAYS = {
    "forked": SessionOptions(launch_method="fork"),
    "spawned": SessionOptions(launch_method="spawn"),
    "one at a time": SessionOptions(one_at_a_time=True),
}


def pairs_of(repo: Path, commits: list[str], options: SessionOptions, seconds: float) -> list[Pair]:
    config = load_config(repo / "asv.conf.json")
    with open_session(config, open_repository(config), options, Progress()) as session:
        pairing = Pairing(session, *map(Revision, commits))
        times = [c for c in pairing.cells.values() if c.description.is_time and not c.source_names]
        jobs = pairing.jobs(times)
        pairing.sample(jobs, Goal(lambda metric: 1.0), Budget(seconds))
    return [pair for job in jobs for pair in job.metrics[0].pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each way of running")
    seconds = parser.parse_args().seconds
    print(
        f"| Workers | Pairs | Median | 99th percentile | Most | Over {FAR} | Over {VERY_FAR:.2f} |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        commits = make_repo(repo := Path(folder, "repo"), [{}, {}])
        (repo / "benchmarks/more.py").write_text(MORE)
        for way, options in WAYS.items():
            ratios = [max(sure_ratio(p), 1) for p in pairs_of(repo, commits, options, seconds)]
            percentiles = statistics.quantiles(ratios, n=100, method="inclusive")
            sizes = (f"{ratio:.2f}" for ratio in (percentiles[49], percentiles[98], max(ratios)))
            beyond = (sum(ratio >= bound for ratio in ratios) for bound in (FAR, VERY_FAR))
            print("|", " | ".join(map(str, (way, len(ratios), *sizes, *beyond))), "|", flush=True)


main()
