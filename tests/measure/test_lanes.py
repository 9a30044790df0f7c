"""Pairs that run at once."""

import itertools
import json

import pytest

from stepwatch.measure.lanes import own_cores
from tests.clocks import BUDGET_OF_PAIRS, IDLE_CORE, SHORT_WINDOWS

pytestmark = pytest.mark.skipif(len(own_cores()) < 2, reason="it takes Linux and two cores")

SUITE = """
    import os, time, lib
    def note(name):
        began = time.monotonic()
        lib.work(name)
        waited.append(0.002 * (name == "waits"))
        line = f"{name} {began} {time.monotonic()} {sorted(os.sched_getaffinity(0))}\\n"
        descriptor = os.open(LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, line.encode())
        os.close(descriptor)
    def time_a(): note("a")
    def time_b(): note("b")
    def time_c(): note("c")
    def time_waits(): note("waits")
"""
WORK = """
    import time
    def work(name):
        if name == "waits":
            return time.sleep(0.002)
        end = time.thread_time() + 0.002 * (SLOWER if name == "a" else 1)
        while time.thread_time() < end: pass
"""


@pytest.fixture
def log(repo, tmp_path):
    file = repo.may_write(tmp_path / "calls")
    suite = IDLE_CORE + SUITE.replace("LOG", repr(str(file)))
    repo.commit({"benchmarks/s.py": suite, "lib.py": WORK.replace("SLOWER", "1")})
    return file


def test_only_single_threaded_pairs_overlap_and_never_on_one_core(repo, log):
    repo.commit({"lib.py": WORK.replace("SLOWER", "3")})
    flags = ("--jobs", "2", "--threshold", "0.5", "--no-explain")
    done = repo.compare("HEAD~1", "HEAD", *flags, prelude=SHORT_WINDOWS)
    assert [name for name, v in done.verdicts.items() if v != "unchanged"] == ["s.time_a"]
    calls = sorted(
        (line.split(" ", 3) for line in log.read_text().splitlines()), key=lambda c: float(c[1])
    )
    together = [(x, y) for x, y in itertools.pairwise(calls) if float(y[1]) < float(x[2])]
    assert together
    for first, second in together:
        assert first[0] != second[0]
        assert "waits" not in (first[0], second[0])
        assert not set(json.loads(first[3])) & set(json.loads(second[3]))


def test_calibrate_says_whether_it_is_safe_and_what_runs_alone(repo, log):
    arguments = ("--jobs", "2", "--trials", "1", "--budget", "3", "--bench", "time_a|waits")
    done = repo.stepwatch("calibrate", *arguments, "--json", "-", prelude=BUDGET_OF_PAIRS)
    report = json.loads(done.stdout)
    assert not report["sharing"]["safe"]
    assert "several threads" in report["sharing"]["run_alone"]["s.time_waits"]
    assert "Do not use --jobs here: fewer than two" in report["notes"][0]
