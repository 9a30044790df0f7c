"""The float64 verdict on harmless rewrites and on small bugs, and the line that it blames.

python -m tools.numerics_trials PATH/TO/nanoGPT [PATTERN]
"""

import argparse
import collections
import re
import tempfile
import time
from pathlib import Path

from tests.repos import Repo
from tools.numerics_trials import subjects
from tools.script_trials import Clone


def project(subject, nanogpt, folder):
    """Its repository, and the arguments for its script."""
    if subject == "nanogpt":
        return Clone(nanogpt, folder / subject), ["--link", "data", "--script", subjects.NANOGPT]
    repo = Repo(folder / subject)
    repo.commit({"train.py": subjects.CONV if subject == "conv" else subjects.TRAINER})
    return repo, ["--script", "train.py"]


def trial(repo, arguments, edits):
    """The comparison, and the file and line of the last edit."""
    repo.git("checkout", ".")
    for file, old, new in edits:
        before, found, after = (repo.path / file).read_text().partition(old)
        assert found, old
        (repo.path / file).write_text(before + new + after)
    done = repo.compare("HEAD", *arguments, "--bench", "float64|rounding")
    assert done.rows, done.stderr
    return done, (file, before.count("\n") + 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("nanogpt", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    options = parser.parse_args()
    tally = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for subject in subjects.HARMLESS:
            repo, arguments = project(subject, options.nanogpt.resolve(), Path(folder))
            for kind, corpus in (("harmless", subjects.HARMLESS), ("bug", subjects.BUGS)):
                for name, edits in corpus[subject].items():
                    if not re.search(options.pattern, title := f"{subject}, {kind}: {name}"):
                        continue
                    began = time.monotonic()
                    done, place = trial(repo, arguments, edits)
                    row = done.report["results"][0]
                    cause = next(iter(row["causes"]), {})
                    is_placed = (cause.get("file"), cause.get("line")) == place
                    tally[f"{kind}, exit {done.returncode}"] += 1
                    tally["the first cause is the edited line"] += is_placed
                    said = [row["reason"], cause.get("phase"), cause.get("module")]
                    said.append(
                        cause and ("that line" if is_placed else f"line {cause.get('line')}")
                    )
                    took = f"exit {done.returncode} in {time.monotonic() - began:.0f} s"
                    print(f"{title}: {took}; {'; '.join(filter(None, said))}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main()
