"""What is done to make pairs cheap must treat both sides alike, and leave nothing behind."""

import shutil
import subprocess
import sys
import tempfile
from collections import Counter

import psutil
import pytest

from tests.waiting import is_gone, wait_until

COUNTS_CALLS = """
    import lib, mmap, time
    calls = []
    # One stall would make a side look far slower, and such a side is spared some of the calls.
    timer = time.perf_counter = lambda: 0.005 * len(calls) + 1e-9 * time.monotonic()
    def time_grows():
        calls.append(1)
        if len(calls) <= lib.GROWING_CALLS:
            mmap.mmap(-1, 2**22).write(bytes(2**22))
    def teardown():
        with open({log!r}, "a") as log:
            log.write(f"{{__import__('os').getpid()}} {{len(calls)}}\\n")
"""
FREEZES_WITH_A_CHILD = """
    import os, subprocess, time
    def setup():
        child = subprocess.Popen(["sleep", "600"])
        with open({log!r}, "a") as log:
            log.write(f"{{os.getppid()}} {{os.getpid()}} {{child.pid}}\\n")
    def track_waits():
        open({log!r} + ".sampling", "w")
        time.sleep(600)
"""


def test_bytecode_is_kept_for_workers_alone_where_python_is_told_to_write_none(repo):
    suite = """
        import lib, pathlib
        def track_caches():
            return len(list(pathlib.Path(lib.__file__).parent.glob("__pycache__/lib.*")))
        def track_caches_that_a_subprocess_would_find():
            return int(pathlib.Path(lib.__cached__).exists())
    """
    repo.commit({"lib.py": "", "benchmarks/s.py": suite})
    rows = repo.compare(env={"PYTHONDONTWRITEBYTECODE": "1"}).rows
    assert {name: (row["base"], row["head"]) for name, row in rows.items()} == {
        "s.track_caches": (1, 1),
        "s.track_caches_that_a_subprocess_would_find": (0, 0),
    }
    assert not list(repo.path.glob("benchmarks/__pycache__"))


def test_sides_make_the_same_calls_though_one_heap_takes_longer_to_settle(repo, tmp_path):
    log = repo.may_write(tmp_path / "calls")
    suite = COUNTS_CALLS.format(log=str(log))
    repo.commit({"lib.py": "GROWING_CALLS = 0", "benchmarks/s.py": suite})
    repo.write({"lib.py": "GROWING_CALLS = 9"})
    done = repo.compare("HEAD", "--one-at-a-time", "--threshold", "1000%", "--no-explain")
    by_process = dict(line.split() for line in log.read_text().splitlines())
    calls = list(by_process.values())
    # Once stalls are suspected, the pairs that were too short for them are left out of the row.
    assert len(calls) >= 2 * done.rows["s.time_grows"]["pairs"] > 0
    assert calls[0::2] == calls[1::2]


@pytest.mark.skipif(shutil.disk_usage(tempfile.gettempdir()).free < 2**30, reason="needs 1 GiB")
def test_a_disk_of_the_benchmarks_own_that_is_full_breaks_only_that_benchmark(repo):
    suite = """
        import errno, os, lib
        def track_fine(): return 1
        def track_loader():
            if lib.BAD:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "/dev/shm/batch")
            return 1
    """
    repo.commit({"lib.py": "BAD = False", "benchmarks/s.py": suite})
    repo.write({"lib.py": "BAD = True"})
    assert repo.compare().verdicts == {"s.track_fine": "unchanged", "s.track_loader": "broken"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a running orphan")
def test_workers_end_when_their_parent_is_killed_together_with_the_command(repo, tmp_path):
    log = repo.may_write(tmp_path / "pids")
    repo.commit({"benchmarks/s.py": FREEZES_WITH_A_CHILD.format(log=str(log))})
    command = subprocess.Popen(
        ["nohup", sys.executable, "-m", "stepwatch", "compare"],
        cwd=repo.path,
        stdout=subprocess.DEVNULL,
    )
    wait_until(log.with_suffix(".sampling").exists)
    running, frozen = ([*map(psutil.Process, map(int, line.split()))] for line in log.open())
    psutil.Process(command.pid).suspend()
    running[0].kill()
    command.kill()
    command.wait()
    running[2].kill()  # nobody is left to end the child of the one that was running
    wait_until(lambda: all(is_gone(process.pid) for process in (running[1], *frozen[1:])))


@pytest.mark.parametrize("configures", [False, True])
def test_spawned_workers_import_ahead_unless_the_setup_configures_its_library(
    repo, tmp_path, configures
):
    log = repo.may_write(tmp_path / "seen")
    suite = f"""
        import os, sys
        def setup():
            if not hasattr(sys, "seen"):
                open({str(log)!r}, "a").write(f"{{'numpy.polynomial' in sys.modules}} ")
            sys.seen = True
            if {configures}:
                os.environ["ANY_NAME"] = "1"
            import numpy.polynomial
        def time_sum(): sum(range(100_000))
    """
    repo.commit({"benchmarks/s.py": suite})
    repo.compare("--launch-method", "spawn", "--threshold", "1000%")
    first_pair, later = log.read_text().split()[:2], log.read_text().split()[2:]
    assert first_pair == ["False", "False"]
    assert set(later) == {str(not configures)}


def test_spawned_workers_import_ahead_only_for_the_benchmarks_that_they_still_run(repo, tmp_path):
    log = repo.may_write(tmp_path / "seen")
    suite = f"""
        import sys
        class Heavy:
            def setup(self): import numpy.polynomial
            def time_it(self): pass
        class Light:
            def teardown(self):
                print("numpy.polynomial" in sys.modules, file=open({str(log)!r}, "a"))
            def time_it(self): pass
    """
    repo.commit({"benchmarks/s.py": suite})
    prelude = """
from stepwatch.comparing.judging import Judge
Judge.need = lambda judge, metric: float("Light" in metric.name and len(metric.pairs) < 2)
"""
    repo.compare("--launch-method", "spawn", "--no-explain", prelude=prelude)
    seen = log.read_text().split()
    assert (seen[0], seen[-1]) == ("True", "False")


def test_a_workload_of_exact_figures_is_not_sampled_over_and_over(repo, tmp_path):
    log = repo.may_write(tmp_path / "samples")
    suite = f"""
        import os
        from stepwatch import workloads
        class Counts(workloads.Workload):
            metrics = (workloads.Metric("rows", "rows", deterministic=True),)
            backend, warmup_steps = "cpu", 0
            def build(self): pass
            def sample(self, wanted):
                print(os.getpid(), file=open({str(log)!r}, "a"), flush=True)
                return {{"rows": __import__("lib").ROWS}}
        """
    repo.commit({"benchmarks/s.py": suite, "lib.py": "ROWS = 3"})
    (row,) = repo.compare().rows.values()
    assert (row["verdict"], row["pairs"], row["ruled_out"]) == ("unchanged", 1, 0)
    assert len(set(log.read_text().split())) == 2  # the sides have confirmed each other

    log.unlink()
    repo.write({"lib.py": "ROWS = 4"})
    assert repo.compare().verdicts == {"s.Counts.track_rows": "regressed"}
    assert list(Counter(log.read_text().split()).values())[2:] == [1, 1]  # after the first pair
