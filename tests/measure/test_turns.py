"""Timings on one core, where the workers hand the turn to each other."""

import contextlib
import itertools
import os
import subprocess
import sys

import pytest

from tests.clocks import IDLE_CORE

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2,
    reason="workers relay only on Linux, beside a free core",
)

WORK = """
    import itertools, mmap, os, pathlib, signal, time
    import lib, psutil
    logs = pathlib.Path(os.environ["LOGS"])
    calls = itertools.count(1)

    def work(seconds=0.005):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass

    def sockets():
        return {link.fd for link in psutil.Process().net_connections("unix")}

    controllers = sockets()

    def relay_sockets():
        return sockets() - controllers
"""
LOGS_ITS_TURNS = """
    def setup():
        (logs / f"pid-{os.getpid()}").touch()
    def teardown():
        (logs / f"pid-{os.getpid()}").unlink()
    def time_it():
        work()
        (other,) = {int(path.name[4:]) for path in logs.glob("pid-*")} - {os.getpid()}
        while psutil.Process(other).status() != "stopped":
            time.sleep(0.001)
        with open(logs / "turns", "a") as log:
            print(os.getpid(), other, bool(relay_sockets()), file=log)
"""
FAILS_IN_A_RELAY = """
    class Faults:
        params = ["raises", "aborts", "hangs", "drops", "fine"]
        timeout = 3
        def time_it(self, fault):
            work()
            if next(calls) == 1:
                with open(logs / fault, "a") as log:
                    log.write(".")
            # Not in the first pair, which would be tried again one side at a time.
            elif lib.BAD and len((logs / fault).read_text()) > 2 and relay_sockets():
                faults = {"raises": lambda: 1 / 0, "aborts": os.abort, "hangs": signal.pause}
                faults["drops"] = lambda: os.close(*relay_sockets())  # it dies between two turns
                faults.get(fault, int)()
"""
GROWS = """
    charged = []
    timer = lambda: time.thread_time() + sum(charged)
    def grow_if(due):
        work()
        if lib.BAD and due:
            with mmap.mmap(-1, 2**24) as memory:
                memory[:: mmap.PAGESIZE] = bytes(2**24 // mmap.PAGESIZE)
            charged.append(0.04)
    def time_young_heap(): grow_if(4 <= next(calls) <= 25)
    def time_every_other_call(): grow_if(next(calls) % 2)
"""


def compare(repo, tmp_path, suite, *flags):
    (tmp_path / "logs").mkdir()
    repo.commit({"lib.py": "BAD = False", "benchmarks/s.py": IDLE_CORE + WORK + suite})
    repo.write({"lib.py": "BAD = True"})
    flags = ("--no-explain", *flags)
    logs = repo.writing_to("LOGS", tmp_path / "logs")
    return repo.compare("HEAD", *flags, **logs)


def test_the_sides_alternate_and_the_waiting_one_is_frozen(repo, tmp_path):
    done = compare(repo, tmp_path, LOGS_ITS_TURNS, "--threshold", "1000%")
    assert done.verdicts == {"s.time_it": "unchanged"}
    calls = [line.split() for line in (tmp_path / "logs/turns").read_text().splitlines()]
    turns = [turn for turn, _ in itertools.groupby(calls)]
    assert any(relaying == "True" for _, _, relaying in turns)
    assert [[other, pid] for pid, other, _ in turns[0::2]] == [turn[:2] for turn in turns[1::2]]


def test_a_fault_in_a_relay_is_laid_on_the_side_that_had_it(repo, tmp_path):
    rows = compare(repo, tmp_path, FAILS_IN_A_RELAY, "--threshold", "1000%").rows
    assert rows["s.Faults.time_it('fine')"]["verdict"] == "unchanged"
    reasons = {
        "raises": "ZeroDivisionError",
        "aborts": "Abort",
        "hangs": "timed out",
        "drops": "exited",
    }
    for fault, reason in reasons.items():
        row = rows[f"s.Faults.time_it('{fault}')"]
        assert (row["verdict"], row["fails_gate"]) == ("broken", True)
        assert reason in row["reason"]


def test_a_heap_that_grows_again_is_waited_for_but_not_one_that_never_stops(repo, tmp_path):
    assert compare(repo, tmp_path, GROWS, "--threshold", "50%").verdicts == {
        "s.time_young_heap": "unchanged",
        "s.time_every_other_call": "regressed",
    }


def test_time_that_another_process_takes_from_the_core_is_left_out(repo):
    suite = """
        import time, lib
        def spin(seconds):
            end = time.thread_time() + seconds
            while time.thread_time() < end: pass
        def time_it(): spin(0.02)
        time_it.setup = lambda: spin(lib.SET_UP_S)
        def time_own(): spin(0.02)
        time_own.timer = time.process_time
        def track_it(): return spin(0.02) or 0.03
        def time_short(): spin(0.0002)
        time_short.setup = time_it.setup
    """
    repo.commit({"benchmarks/s.py": suite, "lib.py": "SET_UP_S = 0"})
    repo.write({"lib.py": "SET_UP_S = 0.02"})
    spins = "import os, sys\nos.sched_setaffinity(0, {int(sys.argv[1])})\nwhile True: pass"
    cores = sorted(os.sched_getaffinity(0))[:2]
    only_these = f"import os; os.sched_setaffinity(0, {cores})"
    with contextlib.ExitStack() as neighbours:
        for core in cores:
            neighbour = subprocess.Popen([sys.executable, "-c", spins, str(core)])
            neighbours.enter_context(neighbour)
            neighbours.callback(neighbour.kill)
        done = repo.compare("--no-explain", "--threshold", "30%", prelude=only_these)
    assert set(done.verdicts.values()) == {"unchanged"}
    heads = [done.rows[f"s.{name}"]["head"] for name in ("time_it", "time_own", "track_it")]
    assert heads == [pytest.approx(0.02, rel=0.25), pytest.approx(0.02, rel=0.1), 0.03]
    assert done.rows["s.time_short"]["head"] >= 0.00019
