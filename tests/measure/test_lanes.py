"""Pairs that run at once."""

import itertools
import json

import pytest

from stepwatch.measure.sampling.lanes import own_cores
from tests.clocks import BUDGET_OF_PAIRS, IDLE_CORE

pytestmark = pytest.mark.skipif(len(own_cores()) < 2, reason="it takes Linux and two cores")

SUITE = """
    import os, time, lib
    def note(name):
        began = time.monotonic()
        lib.work(name)
        waited.append(0.002 * (name == "waits"))
        line = f"{name} {began} {time.monotonic()} {sorted(os.sched_getaffinity(0))!s:300}\\n"
        descriptor = os.open(LOG, os.O_WRONLY | os.O_APPEND)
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
FLAGS = ("--threshold", "0.5", "--no-explain")
LOGGING_IS_FREE = (
    "from stepwatch.measure.sampling import lanes; lanes._MOST_WRITTEN_BYTES = 2**30\n"
)
ALWAYS_FITS = """
from stepwatch.measure.sampling import lanes
lanes.why_alone, lanes.Lanes.would_gain = lambda job: None, lambda self, job: True
"""


def overlapping(log):
    lines = (line.split(" ", 3) for line in log.read_text().splitlines())
    calls = sorted(lines, key=lambda call: float(call[1]))
    return [(x, y) for x, y in itertools.pairwise(calls) if float(y[1]) < float(x[2])]


@pytest.fixture
def log(repo, tmp_path):
    (file := repo.may_write(tmp_path / "calls")).touch()
    suite = IDLE_CORE + SUITE.replace("LOG", repr(str(file)))
    repo.commit({"benchmarks/s.py": suite, "lib.py": WORK.replace("SLOWER", "1")})
    return file


def test_only_single_threaded_pairs_overlap_and_never_on_one_core(repo, log):
    repo.commit({"lib.py": WORK.replace("SLOWER", "3")})
    done = repo.compare("HEAD~1", "HEAD", *FLAGS, prelude=LOGGING_IS_FREE)
    assert [name for name, v in done.verdicts.items() if v != "unchanged"] == ["s.time_a"]
    together = overlapping(log)
    assert any(first[0] != second[0] for first, second in together)
    for first, second in together:
        assert "waits" not in (first[0], second[0])
        assert not set(json.loads(first[3])) & set(json.loads(second[3]))


@pytest.mark.parametrize("why", ["one job", "it writes", "a quota"])
def test_what_keeps_pairs_from_overlapping(repo, log, tmp_path, why):
    (quota := tmp_path / "cpu.max").write_text("150000 100000\n")
    prelude = {
        "one job": LOGGING_IS_FREE,
        "it writes": "",
        "a quota": f"{LOGGING_IS_FREE}lanes._QUOTA = lanes.Path({str(quota)!r})\n",
    }[why]
    flags = (*FLAGS, "--bench", "time_[ab]$", *(("--jobs", "1") if why == "one job" else ()))
    done = repo.compare(*flags, prelude=prelude)
    assert set(done.verdicts.values()) == {"unchanged"}
    assert all(row["calls_seen"] >= 25 for row in done.rows.values())
    assert not overlapping(log)


@pytest.mark.parametrize(
    ("set_up", "could_meet"),
    [
        ("open('scratch', 'w').close()", False),
        ("os.close(__import__('tempfile').mkstemp()[0])", False),
        ("open(os.environ['TMPDIR'] + '/scratch', 'w').close()", True),
        ("__import__('pathlib').Path(os.environ['TMPDIR'], 'lock').touch()", True),
        ("os.mkdir(own := os.environ['TMPDIR'] + '/run'); os.rmdir(own)", True),
        ("os.kept = __import__('socket').create_server(('127.0.0.1', 0))", True),
    ],
)
def test_a_lone_benchmark_gets_both_lanes_unless_its_runs_could_meet(repo, log, set_up, could_meet):
    opens = f"\n    def setup(): {set_up}"
    repo.commit({"benchmarks/s.py": IDLE_CORE + SUITE.replace("LOG", repr(str(log))) + opens})
    repo.write({"lib.py": WORK.replace("SLOWER", "1.2")})
    flags = ("--bench", "time_a", "--no-explain")
    row = repo.compare(*flags, prelude=LOGGING_IS_FREE).rows["s.time_a"]
    assert (row["verdict"], row["ratio"]) == ("regressed", pytest.approx(1.2, rel=0.05))
    assert row["calls_seen"] >= 25
    assert bool(overlapping(log)) != could_meet


def test_a_crash_in_one_of_two_pairs_at_once_is_not_lost(repo, log, tmp_path):
    (runs := repo.may_write(tmp_path / "runs")).touch()
    crashes = f"""
    import os
    runs = os.open({str(runs)!r}, os.O_WRONLY | os.O_APPEND)
    os.write(runs, b"x")
    if os.lseek(runs, 0, os.SEEK_CUR) % 4 == 0:
        work = None
    """
    repo.write({"lib.py": WORK.replace("SLOWER", "1") + crashes})
    done = repo.compare(*FLAGS, "--bench", "time_a", prelude=LOGGING_IS_FREE)
    assert (done.returncode, done.verdicts["s.time_a"]) == (1, "broken")


def test_first_looks_go_by_their_siblings_and_still_see_every_core(repo, log):
    suite = """
    def time_many(number): note(number)
    time_many.params = range(12)
    """
    repo.commit({"benchmarks/s.py": IDLE_CORE + SUITE.replace("LOG", repr(str(log))) + suite})
    repo.compare(*FLAGS, "--bench", "many", prelude=LOGGING_IS_FREE)
    calls = [line.split(" ", 3) for line in log.read_text().splitlines()]
    first = {name: next(call for call in calls if call[0] == name) for name, *_ in calls}
    assert all(len(json.loads(call[3])) > 1 for call in first.values())
    last_begins = float(first["11"][1])
    assert any(float(call[1]) < last_begins for call, _ in overlapping(log))


def test_what_fails_in_its_first_look_leaves_the_lane_and_is_blamed(repo, log):
    suite = """
    def time_many(number): note(number)
    time_many.params = range(9)
    def time_more(number): assert lib.GOOD
    time_more.params = range(2)
    """
    module = IDLE_CORE + SUITE.replace("LOG", repr(str(log))) + suite
    repo.commit({"benchmarks/s.py": module, "lib.py": WORK + "    GOOD = True"})
    repo.write({"lib.py": WORK + "    GOOD = False"})
    done = repo.compare(*FLAGS, "--bench", "time_m", prelude=LOGGING_IS_FREE)
    assert [done.verdicts[f"s.time_more({number})"] for number in range(2)] == ["broken"] * 2


def test_calibrate_says_whether_it_is_safe_and_what_runs_alone(repo, log):
    arguments = ("--jobs", "2", "--trials", "1", "--budget", "3", "--bench", "time_a|waits")
    done = repo.stepwatch("calibrate", *arguments, "--json", "-", prelude=BUDGET_OF_PAIRS)
    report = json.loads(done.stdout)
    assert not report["sharing"]["safe"]
    assert "several threads" in report["sharing"]["run_alone"]["s.time_waits"]
    assert "Do not use --jobs here: fewer than two" in report["notes"][0]


@pytest.mark.slow
def test_a_scripts_start_keeps_the_cores_that_it_uses(repo, tmp_path):
    seen = repo.may_write(tmp_path / "cores")
    script = f"""
        import os, subprocess, time
        subprocess.run(["sleep", "0.3"])
        log = os.open({str(seen)!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(log, b"%d " % len(os.sched_getaffinity(0)))
        while True:
            sum(range(100_000))
            print("step")
    """
    repo.commit({"train.py": script})
    repo.compare("--script", "train.py", "--step-line", "step", "--bench", "startup|step_t", *FLAGS)
    counts = seen.read_text().split()
    assert len(counts) > 4 and "1" not in counts


@pytest.mark.slow
def test_a_float64_run_that_fails_in_a_lane_is_taken_again_alone(repo):
    suite = """
        import os, torch, lib
        from stepwatch import TrainStep
        class Train(TrainStep):
            backend = "cpu"
            def make_model(self): return torch.nn.Linear(4, 4)
            def make_batch(self, step): return torch.ones(4)
            def loss(self, model, batch):
                if self._is_only_traced and lib.HEAD and not os.path.exists(lib.SIGN):
                    os.close(os.open(lib.SIGN, os.O_CREAT))
                    raise OSError("Address already in use")
                return model(batch).sum()
    """
    sign = repo.may_write(repo.path.parent / "failed")
    repo.commit({"benchmarks/s.py": suite, "lib.py": "HEAD = False"})
    repo.write({"lib.py": f"HEAD, SIGN = True, {str(sign)!r}"})
    flags = ("--bench", "backward_time|float64", *FLAGS)
    done = repo.compare(*flags, env={"OMP_NUM_THREADS": "1"}, prelude=ALWAYS_FITS)
    assert done.verdicts["s.Train.track_float64_update"] == "unchanged"
    assert sign.exists()
