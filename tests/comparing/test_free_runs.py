"""Slowdowns that samples taken in turns cannot show."""

import platform
import sys

import pytest

from stepwatch.comparing.free_runs import FreeRuns, what_turns_hid
from stepwatch.config.settings import Settings
from stepwatch.measure.budget import Budget
from stepwatch.measure.replies import FreeRun
from stepwatch.measure.scheduler import Goal
from tests.measure import simulated

PLAIN = """
    import functools, gc, time, lib
    gc.callbacks.append(lambda phase, _: time.sleep(0.002))  # as in a process with a large heap

    def time_collected():
        gc.set_threshold(700 if lib.HEAD else 10**6)
        time.sleep(0.004)
        return [[] for _ in range(2000)]

    encode = functools.cache(lambda: time.sleep(0.25 * lib.HEAD))
    def time_cached(): encode()
"""
ALLOCATES = """
    import time, lib, numpy, psutil
    kept = [numpy.ones(2**18) for _ in range(20)]
    process = psutil.Process()
    def time_it():
        began, before = time.perf_counter(), process.memory_info().rss
        blocks = [numpy.empty(2**18) for _ in kept] if lib.HEAD else kept
        for block in blocks:
            block[::512] = 1
        # One call of each side is compared, so new memory has to cost more than any stall.
        took_s = 0.25 if process.memory_info().rss - before > 2**24 else 0.002
        time.sleep(max(began + took_s - time.perf_counter(), 0))
"""
LATE = """
    import multiprocessing, time, lib

    def load(ready):
        buffer = b"x" * (100 * 2**20 if lib.HEAD else 1)
        ready.set()
        time.sleep(600)

    if __name__ == "__main__":
        ready = multiprocessing.Event()
        multiprocessing.Process(target=load, args=[ready], daemon=True).start()
        ready.wait()
        for step in range(160):
            time.sleep(0.001)
            print("step")
        time.sleep(1 * lib.HEAD)
"""
WIDE = {"threshold": 0.5}  # so that the samples decide quickly


def test_the_collector_and_a_cache_hide_nothing(repo):
    repo.configure(stepwatch=WIDE)
    repo.commit({"benchmarks/s.py": PLAIN, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    done = repo.compare("--no-explain")
    assert set(done.verdicts.values()) == {"inconclusive"}
    assert all(row["looks_worse"] for row in done.rows.values())
    assert "garbage collector" in done.rows["s.time_collected"]["reason"]
    assert "from a cache" in done.rows["s.time_cached"]["reason"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to trim")
def test_memory_that_workers_keep_hides_nothing(repo):
    repo.configure(stepwatch=WIDE)
    repo.commit({"benchmarks/s.py": ALLOCATES, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    row = repo.compare("--no-explain").rows["s.time_it"]
    assert row["verdict"] == "inconclusive"
    assert "takes and frees" in row["reason"]


@pytest.mark.slow
def test_a_scripts_ending_and_its_workers_memory_count(repo):
    repo.configure(stepwatch=WIDE)
    repo.commit({"train.py": LATE, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    done = repo.compare("--no-explain", "--script", "train.py", "--step-line", "step")
    rows = {name.rpartition("track_")[2]: row for name, row in done.rows.items()}
    assert rows["step_time"]["verdict"] == "inconclusive"
    assert "left to run on" in rows["step_time"]["reason"]
    assert rows["peak_memory"]["verdict"] == "regressed" or sys.platform != "linux"


@pytest.mark.parametrize(
    ("base", "head", "is_slower"),
    [
        (FreeRun((1, 2, 3)), FreeRun((1, 3)), True),
        (FreeRun((1, 2)), FreeRun((0.5, 1, 9), "ended"), False),  # head got as far as its ending
        (FreeRun((1, 1.1), "ended"), FreeRun((1, 2, 3)), False),  # head has more steps
        (FreeRun((1, 1.1), "ended"), FreeRun((1, 6), "stopped"), True),
        (FreeRun((1, 6), "stopped"), FreeRun((1, 8)), False),
        (FreeRun(), FreeRun(), False),
    ],
)
def test_only_the_same_work_is_compared(base, head, is_slower):
    assert bool(what_turns_hid({"base": base, "head": head})) == is_slower


@pytest.mark.parametrize("keeps_collecting", [False, True])
def test_a_long_run_is_only_for_garbage_that_keeps_coming(monkeypatch, keeps_collecting):
    asked = []

    def run_freely(worker, calls, seconds, timeout_s):
        asked.append(seconds)
        return FreeRun((1,), calls=1, collecting_s=0.5 * (keeps_collecting or not seconds))

    monkeypatch.setattr(simulated.Worker, "run_freely", run_freely, raising=False)
    world = simulated.World(a=simulated.Program())
    runs = FreeRuns(list(world.jobs.values()), world.judge, Budget(), Settings())
    world.run(goal=Goal(runs.need, inspect=runs.inspect))
    assert max(asked) == (0.5 if keeps_collecting else 0.05)
