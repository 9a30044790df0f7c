"""Run `stepwatch compare` on each planted slowdown, and print whether its line is blamed first.

python -m tools.blame_trials [NAME ...] [--log FILE]
"""

import argparse
import tempfile
from pathlib import Path

from tests.repos import Repo
from tools.blame_trials.project import FILES, PLANTS


def trial(repo: Repo, name: str) -> tuple[bool, str]:
    plant = PLANTS[name]
    repo.write(FILES | {plant.file: plant.text})
    row = repo.compare("HEAD").rows["train.time_step"]
    causes = row["causes"]
    blamed = (causes[0].get("file"), causes[0].get("line")) if causes else None
    right = blamed == (plant.file, plant.line)
    listed_ms = 1e3 * sum(cause["head_seconds"] - cause["base_seconds"] for cause in causes)
    return right, (
        f"{name:<28} {'right' if right else 'WRONG'}  {row['verdict']}  blamed {blamed}  "
        f"measured {1e3 * (row['head'] - row['base']):+.1f} ms, causes {listed_ms:+.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PLANTS), metavar="NAME")
    parser.add_argument("--log", type=argparse.FileType("a"), default="-")
    options = parser.parse_args()
    if unknown := set(options.names) - set(PLANTS):
        parser.error(f"there is no plant {min(unknown)!r}. Use one of: {', '.join(PLANTS)}")
    with tempfile.TemporaryDirectory() as folder:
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
