"""What the guard on the user's files adds to opening one.

    python -m tools.guard_cost

It times a read of a small file of the user's, and a write in the working folder: in plain Python,
and through `compare` under each guard.
"""

import contextlib
import runpy
import tempfile
import timeit
from pathlib import Path

from tests.repos import Repo

SUITE = """
def time_read():
    open({data!r}, "rb").close()

def time_write():
    open("log", "ab").close()
"""


def main():
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).write_bytes(bytes(100))
        repo = Repo(Path(folder, "project"))
        repo.commit({"benchmarks/s.py": SUITE.format(data=str(data))})
        suite = runpy.run_path(str(repo.path / "benchmarks/s.py"))
        with contextlib.chdir(folder):
            for name in ("time_read", "time_write"):
                took_s = min(timeit.repeat(suite[name], number=5000)) / 5000
                print(f"no guard: {name} {1e6 * took_s:.0f} µs")
        for guard, views in (("private view", "1"), ("portable guard", "0")):
            flags = ("--budget", "10", "--threshold", "20%")
            done = repo.compare("HEAD", *flags, env={"STEPWATCH_PRIVATE_VIEWS": views})
            for name, row in done.rows.items():
                print(f"{guard}: {name} {1e6 * row['base']:.0f} µs")


if __name__ == "__main__":
    main()
