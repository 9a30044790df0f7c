#!/usr/bin/env python3
"""Time `stepwatch publish` against `asv publish` on one long history. See docs/figures.md.

Exits 1 unless stepwatch is 3× as fast, in under 1 GB of memory, with a site under 250 MB.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.yardstick.make_history import make_history

MIN_SPEEDUP = 3
MAX_MEMORY_MB = 1000
MAX_SITE_MB = 250


@dataclass(frozen=True)
class Cost:
    wall_s: float
    memory_mb: float  # The peak of the largest process.
    site_mb: float


def publish(tool: str, out_flag: str, repo: Path) -> Cost:
    out = repo / f"{tool}-site"
    command = [sys.executable, "-m", tool, "publish", out_flag, str(out)]
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=repo, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    wall_s = time.perf_counter() - started
    if status:
        sys.exit(f"{tool} publish failed")
    memory_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    site_bytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    cost = Cost(wall_s, memory_bytes / 1e6, site_bytes / 1e6)
    print(f"{tool:10} {wall_s:6.1f} s {cost.memory_mb:6.0f} MB memory {cost.site_mb:6.0f} MB site")
    return cost


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--benchmarks", type=int, default=500)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        repo = Path(folder) / "history"
        make_history(repo, arguments.commits, arguments.benchmarks)
        ours = publish("stepwatch", "--out", repo)
        stock = publish("asv", "--html-dir", repo)
    speedup = stock.wall_s / ours.wall_s
    print(f"stepwatch is {speedup:.1f}× as fast")
    is_small = ours.memory_mb < MAX_MEMORY_MB and ours.site_mb < MAX_SITE_MB
    return 0 if speedup >= MIN_SPEEDUP and is_small else 1


if __name__ == "__main__":
    sys.exit(main())
