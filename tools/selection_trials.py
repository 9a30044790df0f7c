"""One 10% slowdown among 300 benchmarks, with and without `--affected`.

    python -m tools.selection_trials [SCENARIO ...] [--trials N]

Each trial is a new repository of 30 modules with ten small torch operations each, and a suite
module for each. The slowdown is planted in one function, which spins for a tenth of its time.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests.repos import Repo

MODULES, FUNCTIONS = 30, 10
SCENARIOS = ("default", "affected", "affected-kept", "docs-kept")
FUNCTION = """
def op{n}(x):
    began = time.perf_counter()
    for _ in range({repeats}):
        x = torch.tanh(x @ x)
    end = began + (time.perf_counter() - began) * {stretch}
    while time.perf_counter() < end:
        pass
"""
BENCHMARK = "\ndef time_op{n}():\n    m{module}.op{n}(X)\n"


def library(slow=None):
    files = {"lib/__init__.py": ""}
    for m in range(MODULES):
        functions = (
            FUNCTION.format(n=n, repeats=4 + n, stretch=1.1 if (m, n) == slow else 1.0)
            for n in range(FUNCTIONS)
        )
        files[f"lib/m{m}.py"] = "import time\nimport torch\n" + "".join(functions)
    return files


def suite():
    header = "import torch\nfrom lib import m{}\nX = torch.randn(128, 128)\n"
    return {
        f"benchmarks/s{m}.py": header.format(m)
        + "".join(BENCHMARK.format(n=n, module=m) for n in range(FUNCTIONS))
        for m in range(MODULES)
    }


def compare(repo, scenario, planted, *flags):
    began = time.monotonic()
    done = repo.compare("HEAD~1", "HEAD", *flags)
    took_s = time.monotonic() - began
    regressed = {name for name, verdict in done.verdicts.items() if verdict == "regressed"}
    measured = sum(not row["untouched"] for row in done.rows.values())
    undecided = list(done.verdicts.values()).count("inconclusive")
    unproven = sum(row["incomplete"] for row in done.rows.values())
    print(
        f"{scenario}: found {planted in regressed}, false alarms {len(regressed - {planted})}, "
        f"measured {measured}, inconclusive {undecided}, not ruled out {unproven}, "
        f"exit {done.returncode}, {took_s:.1f} s",
        flush=True,
    )


def trial(scenarios, rng):
    slow = rng.randrange(MODULES), rng.randrange(FUNCTIONS)
    planted = "s{}.time_op{}".format(*slow)
    with tempfile.TemporaryDirectory() as folder:
        for index, chosen in enumerate([scenarios & {"default"}, scenarios - {"default"}]):
            if not chosen:
                continue
            repo = Repo(Path(folder, f"project{index}"))
            repo.commit(library() | suite())
            repo.commit(library(slow))
            if "default" in chosen:
                compare(repo, "default", planted)
                continue
            compare(repo, "affected", planted, "--affected")
            if "affected-kept" in chosen:
                compare(repo, "affected-kept", planted, "--affected")
            if "docs-kept" in chosen:
                repo.commit({"README.md": "A manual."})
                compare(repo, "docs-kept", None, "--affected")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--trials", type=int, default=10)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {min(unknown)}")
    for seed in range(options.trials):
        trial(set(options.scenarios or SCENARIOS), random.Random(seed))


if __name__ == "__main__":
    main()
