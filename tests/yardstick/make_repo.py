#!/usr/bin/env python3
"""Make a git repository with a plain asv suite and commits whose true slowdowns are known.

    make_repo.py DIR '{}' '{}' '{"train": 0.05}'

makes three commits, tagged c0, c1 and c2; in c2 `train` takes 5% longer. Every commit also
makes an edit that does no work, as most pull requests do.
"""

import json
import random
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

OPERATIONS = "train prefill decode attention matmul loss adamw sample shuffle guard".split()  # noqa: SIM905

SUITE = """import {module}


class Ops:
    params = {operations}
    param_names = ["op"]

    def setup(self, op):
        self.run = {module}.build(op)

    def time_op(self, op):
        self.run()
"""

CONFIG = {
    "version": 1,
    "project": "subject",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".stepwatch.asv_plugin"],
    "environment_type": "overlay",
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
    "html_dir": ".asv/html",
}


def git(repo: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=yardstick", "-c", "user.email=yardstick@example.com"]
    command = ["git", "-C", str(repo), *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def make_repo(
    repo: Path,
    slowdowns: Sequence[Mapping[str, float]],
    seed: int = 0,
    *,
    module: str = "subject",
    operations: Sequence[str] = OPERATIONS,
    threads: int = 1,
    suite: str = SUITE,
) -> list[str]:
    """Create one commit for each entry of `slowdowns` and return their hashes.

    The operations are those of `module`, which is `subject`, `real_work` or `awkward`.
    """
    rng = random.Random(seed)
    (repo / "benchmarks").mkdir(parents=True)
    (repo / "benchmarks/__init__.py").touch()
    (repo / "benchmarks/suite.py").write_text(suite.format(module=module, operations=operations))
    matrix = {"env_nobuild": {"OMP_NUM_THREADS": [str(threads)]}}
    (repo / "asv.conf.json").write_text(json.dumps(CONFIG | {"matrix": matrix}, indent=2))
    shutil.copy(Path(__file__).with_name(f"{module}.py"), repo)
    (repo / ".gitignore").write_text(".asv/\n__pycache__/\n")
    git(repo, "init", "-b", "main")
    subject = Path(__file__).with_name("subject.py").read_text()
    hashes = []
    for index, slowdown in enumerate(slowdowns):
        notes = [f"NOTE_{n} = {'x' * rng.randrange(900)!r}\n" for n in range(rng.randrange(1, 40))]
        (repo / "subject.py").write_text(subject + "\n\n" + "".join(notes))
        (repo / "slowdown.py").write_text(f"SLOWDOWN = {dict(slowdown)!r}\n")
        git(repo, "add", "-A")
        git(repo, "commit", "--allow-empty", "-m", f"Change {index}")
        git(repo, "tag", f"c{index}")
        hashes.append(git(repo, "rev-parse", "HEAD"))
    return hashes


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    make_repo(Path(sys.argv[1]), [json.loads(argument) for argument in sys.argv[2:]])
