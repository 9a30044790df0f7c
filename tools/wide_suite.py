#!/usr/bin/env python3
"""Time `stepwatch compare` on one suite module of 50 benchmarks, and of 500.

    python -m tools.wide_suite

Each benchmark tracks a constant, so it takes two pairs and all that is timed is stepwatch itself.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.repos import Repo


def compare(benchmarks: int) -> tuple[float, int]:
    """Seconds, and the peak KiB of its largest process."""
    with tempfile.TemporaryDirectory() as folder:
        repo, report = Repo(Path(folder, "repo")), Path(folder, "report.json")
        suite = "".join(f"def track_{n}():\n    return {n}\n" for n in range(benchmarks))
        repo.commit({"benchmarks/suite.py": suite})
        command = [sys.executable, "-m", "stepwatch", "compare", "--budget", "1h", "--json", report]
        began = time.monotonic()
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, cwd=repo.path, stdout=quiet, stderr=quiet)
        usage = os.wait4(process.pid, 0)[2]
        took_s = time.monotonic() - began
        verdicts = [row["verdict"] for row in json.loads(report.read_text())["results"]]
    if verdicts != ["unchanged"] * benchmarks:
        sys.exit(f"Not all were unchanged: {set(verdicts)}")
    return took_s, usage.ru_maxrss


def main() -> None:
    for benchmarks in (50, 500):
        took_s, peak_kib = compare(benchmarks)
        print(f"{benchmarks} benchmarks: {took_s:.1f} s, {peak_kib / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
