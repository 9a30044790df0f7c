"""Bad input, and benchmarks that misbehave."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.repos import Repo
from tests.waiting import is_gone, wait_until
from tests.warm_parents import COLD

MISBEHAVING = """
    import os, signal, subprocess, sys, time
    import lib, psutil

    def on_head(fault):
        return fault() if lib.BAD else 1

    def track_fine(): return 1
    def track_raises(): return on_head(lambda: 1 / 0)
    def track_aborts(): return on_head(os.abort)
    def track_exits(): return on_head(lambda: sys.exit(0))
    def track_killed(): return on_head(lambda: os.kill(os.getpid(), signal.SIGKILL))
    def track_nan(): return on_head(lambda: float("nan"))
    def track_infinite(): return on_head(lambda: float("inf"))
    def track_text(): return on_head(lambda: "fast")
    def track_reads(): return on_head(input)
    def track_hangs(): return on_head(lambda: time.sleep(600))
    track_hangs.timeout = 3
    def track_floods():
        while lib.BAD:
            print("spam" * 1000)
        return 1
    track_floods.timeout = 3
    def track_chatty():
        print("x" * 10**7)
        return 1
    def track_floods_without_filling_memory():
        controller = psutil.Process().parent().parent()
        before = controller.memory_info().rss
        for _ in range(100 * lib.BAD):
            print("x" * 2**20)
        return int(controller.memory_info().rss - before > 30 * 2**20)
    def track_leaves_a_child():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        open(os.environ["CHILDREN"], "a").write(f"{child.pid}\\n")
        return 1
    def track_dies_behind_a_child():
        if lib.BAD:
            os.fork() and os._exit(3)
            time.sleep(600)
        return 1
    def track_always_broken(): raise ValueError("old news")

    class Skips:
        def setup(self):
            if lib.BAD:
                raise NotImplementedError("unsupported operator")
        def track_it(self): return 1

    class BadCache:
        def setup_cache(self): return on_head(lambda: [][0])
        def track_it(self, value): return value
"""
CRASHES_ON_IMPORT = "import lib, os\nlib.BAD and os.abort()\ndef track_x(): return 1"


def test_a_misbehaving_benchmark_costs_only_itself(repo, tmp_path):
    repo.commit(
        {
            "lib.py": "BAD = False",
            "benchmarks/s.py": MISBEHAVING,
            "benchmarks/a_crash.py": CRASHES_ON_IMPORT,
            "benchmarks/missing.py": "import no_such_library",
        }
    )
    repo.commit({"lib.py": "BAD = True"})
    signs = repo.writing_to("CHILDREN", tmp_path / "children")
    signs["env"] |= COLD
    done = repo.compare("HEAD~1", "--budget", "5m", **signs)

    reasons = {
        "s.track_raises": "ZeroDivisionError",
        "s.track_aborts": "Abort",
        "s.track_exits": "SystemExit",
        "s.track_killed": "memory",
        "s.track_nan": "NaN",
        "s.track_infinite": "not finite: inf",
        "s.track_text": "not a number",
        "s.track_reads": "EOFError",
        "s.track_hangs": "timed out after 3 s",
        "s.track_floods": "timed out",
        "s.track_dies_behind_a_child": "status 3",
        "s.Skips.track_it": "unsupported operator",
        "s.BadCache.track_it": "setup_cache: IndexError",
        "a_crash.track_x": "Abort",
    }
    assert done.returncode == 1
    assert {name for name, row in done.rows.items() if row["fails_gate"]} == set(reasons)
    for name, reason in reasons.items():
        assert done.verdicts[name] == "broken"
        assert reason in done.rows[name]["reason"]
        assert reason in done.stdout
    for name in ("s.track_fine", "s.track_chatty", "s.track_leaves_a_child"):
        assert done.verdicts[name] == "unchanged"
    assert done.rows["s.track_floods_without_filling_memory"]["head"] == 0
    assert done.verdicts["s.track_always_broken"] == done.verdicts["missing"] == "broken"
    assert len(done.rows["s.track_floods"]["output"]) < 10_000
    assert "in track_raises" in done.rows["s.track_raises"]["output"]
    wait_until(lambda: all(map(is_gone, map(int, (tmp_path / "children").read_text().split()))))


def test_breaking_the_suite_itself_fails_the_gate(repo):
    repo.commit({"benchmarks/s.py": "def track_it(): return 1"})
    repo.write({"benchmarks/s.py": "def track_it(:"})
    done = repo.compare()
    assert (done.returncode, done.verdicts) == (1, {"s.track_it": "broken"})
    assert "SyntaxError" in done.stdout


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_worker_and_no_worktree(repo, tmp_path, how):
    suite = f"""
        import pathlib, time
        def track_slow():
            pathlib.Path({str(tmp_path / "started")!r}).touch()
            time.sleep(600)
        def track_quick(): return 1
    """
    repo.commit({"benchmarks/s.py": suite})
    process = subprocess.Popen(
        [sys.executable, "-m", "stepwatch", "compare", "--bench=slow", "--writable=../started"],
        cwd=repo.path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "started").exists)
    descendants = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, how)

    assert "Traceback" not in process.communicate()[1]
    assert process.returncode not in (0, 1)
    assert len(descendants) >= 3
    wait_until(lambda: all(is_gone(child.pid) for child in descendants))
    assert len(repo.git("worktree", "list").splitlines()) == 1
    assert repo.compare("--bench", "quick").returncode == 0


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("bad-input") / "project")
    suite = """
        def track_size(): return 1
        def track_odd(): return 1
        track_odd.better = "faster"
        class Gpu:
            def setup(self): raise NotImplementedError("no GPU")
            def time_it(self): pass
        def track_broken(): raise ValueError("old news")
    """
    repo.commit({"benchmarks/s.py": suite})
    repo.commit()
    return repo


@pytest.mark.parametrize(
    ("arguments", "cause", "fix"),
    [
        (["no-such-ref"], "'no-such-ref' names no commit", "git log"),
        (["--bench", "track_sise"], "no benchmark matches", "s.track_size"),
        (["--bench", "("], "not a regular expression", "backslash"),
        (["--bench", "Gpu"], "every benchmark was skipped", "--bench"),
        (["--bench", "broken"], "no benchmark gave a value", "Fix the suite"),
        (["--bench", "odd"], "s.track_odd.better", '"lower"'),
        (["--bench", "size", "--budget", "0.001"], "budget ran out", "--budget"),
        (["--threshold", "5"], "--threshold", "5%"),
        (["--config", "nowhere.json"], "cannot read", "--config"),
        (["--html", "benchmarks"], "cannot write", "Name a file"),
        (["--base-python", "no-such-python"], "not a Python", "path"),
        (["--launch-method", "clone"], "not a launch method", "fork or spawn"),
        (["--environment", "conda"], "no such environment", "overlay-py"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_the_fix(project, arguments, cause, fix):
    done = project.stepwatch("compare", *arguments)
    assert done.returncode == 2
    (message,) = (line for line in done.stderr.splitlines() if line.startswith("error: "))
    assert cause in message
    assert fix in message
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("text", "cause"), [(None, "no asv.conf.json"), ("{,", "not valid JSON")])
def test_a_missing_or_malformed_configuration_exits_2(repo, text, cause):
    repo.commit({"asv.conf.json": text})
    done = repo.compare()
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_shallow_clone_works_as_far_as_it_reaches(repo, tmp_path):
    repo.commit({"benchmarks/s.py": "import lib\ndef track_size(): return lib.SIZE"})
    for size in (1, 2):
        repo.commit({"lib.py": f"SIZE = {size}"})
    repo.git("clone", "--depth=2", repo.path.as_uri(), tmp_path / "clone")
    repo.path = tmp_path / "clone"
    repo.git("checkout", "--detach", "HEAD~1")
    repo.git("branch", "-D", "main")

    assert repo.compare("HEAD", "origin/main").verdicts == {"s.track_size": "regressed"}
    done = repo.compare("HEAD~1")
    assert done.returncode == 2
    assert "shallow" in done.stderr
    assert "fetch-depth: 0" in done.stderr


def test_a_benchmark_that_the_change_itself_breaks_has_no_excuse(repo):
    repo.commit({"lib.py": "", "benchmarks/s.py": "def track_edited(): return 2.0"})
    suite = """
        import lib
        def track_edited(): return float("nan")
        def track_added(): return lib.added()
    """
    repo.commit({"lib.py": "def added(): return float('nan')", "benchmarks/s.py": suite})
    rows = repo.compare("HEAD~1").rows
    assert rows["s.track_edited"]["fails_gate"]
    assert rows["s.track_added"]["fails_gate"]


def test_a_flaky_base_does_not_hide_a_regression(repo, tmp_path):
    suite = f"""
        import lib
        def track_size():
            with open({str(tmp_path / "calls")!r} + str(lib.SIZE), "a") as calls:
                calls.write("x")
                assert (lib.SIZE, calls.tell()) != (1, 3)
            return lib.SIZE
    """
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/s.py": suite})
    repo.write({"lib.py": "SIZE = 2"})
    assert repo.compare().verdicts == {"s.track_size": "regressed"}


def test_a_reader_that_goes_away_does_not_change_the_exit_code(project):
    command = [sys.executable, "-m", "stepwatch", "compare", "--bench", "size"]
    with subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0


def test_sides_that_cannot_be_imported_at_once_are_listed_one_after_the_other(repo, tmp_path):
    lock = repo.may_write(tmp_path / "lock")
    suite = f"""
        import fcntl, time
        with open({str(lock)!r}, "a") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.3)
        def track_one(): return 1
    """
    repo.commit({"benchmarks/s.py": suite})
    assert repo.compare().verdicts == {"s.track_one": "unchanged"}


def test_a_child_that_has_missed_its_waking_is_no_hang(repo):
    suite = """
        import subprocess
        def track_one(): return 1 + subprocess.call(["sh", "-c", "kill -STOP $$"])
        track_one.timeout, track_one.deterministic = 20, True
    """
    repo.commit({"benchmarks/s.py": suite})
    assert repo.compare().verdicts == {"s.track_one": "unchanged"}
