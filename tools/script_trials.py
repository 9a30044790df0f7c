"""`compare --script` on nanoGPT's own train.py: a planted slowdown, and harmless edits.

    python -m tools.script_trials PATH/TO/nanoGPT [--planted 10] [--harmless 20]

It works on a clone, with random tokens for data. The slowdown is real work: a few more matrix
products in `get_batch`, which take about 5% of a step. A plain run of 100 steps is timed too.
"""

import argparse
import pickle
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.repos import Repo

COMMAND = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=2 "
    "--block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128"
)
ANCHOR = "def get_batch(split):\n"
# A step has about 4 GFLOP of matrix products, which take some two thirds of its time.
WORKS = """
def get_batch(split):
    for _ in range(9):
        torch.ones(256, 256) @ torch.ones(256, 256)
"""


class Clone(Repo):
    def __init__(self, source, path):
        self.path = path
        path.mkdir()
        self.git("clone", source, ".")
        data = path / "data/shakespeare_char"
        for name in ("train.bin", "val.bin"):
            np.random.default_rng(0).integers(65, size=100_000, dtype=np.uint16).tofile(data / name)
        (data / "meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65}))


def trial(source, planted, rng):
    with tempfile.TemporaryDirectory() as folder:
        repo = Clone(source, Path(folder, "nanoGPT"))
        script, model = (repo.path / name for name in ("train.py", "model.py"))
        notes = (f"NOTE_{n} = {'x' * rng.randrange(900)!r}\n" for n in range(rng.randrange(1, 40)))
        renamed = model.read_text().replace("tok_emb", f"tokens_{rng.randrange(10**6)}")
        model.write_text(f"{renamed}\n{''.join(notes)}")
        if planted:
            assert ANCHOR in script.read_text()
            script.write_text(script.read_text().replace(ANCHOR, WORKS))
        began = time.monotonic()
        plain = [sys.executable, *COMMAND.split(), "--max_iters=100", f"--out_dir={folder}/out"]
        subprocess.run(plain, cwd=repo.path, check=True, capture_output=True)
        plain_s, began = time.monotonic() - began, time.monotonic()
        done = repo.compare("HEAD", "--link", "data", "--script", COMMAND)
    assert done.rows, done.stderr
    rows = (
        f"{name.rpartition('track_')[2]} {row['verdict']} {(row['ratio'] or 1) - 1:+.1%}"
        for name, row in done.rows.items()
        if row["verdict"] != "skipped"
    )
    kind, took_s = "planted" if planted else "harmless", time.monotonic() - began
    took = f"{took_s:.0f} s, {took_s / plain_s:.1f} times a plain run"
    print(f"{kind}: exit {done.returncode} in {took}; {', '.join(rows)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("repository", type=Path)
    parser.add_argument("--planted", type=int, default=10)
    parser.add_argument("--harmless", type=int, default=20)
    options = parser.parse_args()
    counts = {True: options.planted, False: options.harmless}
    plan = sorted((n / count, planted) for planted, count in counts.items() for n in range(count))
    for seed, (_, planted) in enumerate(plan):
        trial(options.repository.resolve(), planted, random.Random(seed))


if __name__ == "__main__":
    main()
