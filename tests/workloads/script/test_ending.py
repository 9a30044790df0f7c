"""How a script is stopped, what is kept of its output, and a failure that comes late."""

import pytest

from stepwatch import Script
from stepwatch.workloads.script import process
from stepwatch.workloads.script.output import KEPT_BYTES
from tests.clocks import WHOLE_WINDOWS

pytestmark = pytest.mark.slow

CLEANS_UP = """
    import atexit, contextlib, os, pathlib, signal, sys, threading, time, lib
    marks = pathlib.Path(sys.argv[1])
    mine = [marks / f"{{name}}-{{os.getpid()}}" for name in ("finally", "atexit")]
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    atexit.register(mine[1].unlink)

    def steps():
        while True:
            print("step")

    def stubborn():
        with contextlib.suppress(BaseException):
            steps()
        steps()

    def in_a_thread():
        threading.Thread(target=steps, daemon=True).start()
        time.sleep(600)

    def floods():
        print("step")
        while True:
            print("x" * 10**6)

    try:
        for mark in mine:
            mark.touch()
        (marks.parent / "ran").touch()
        {loop}
    finally:
        print("step" * 10**6)
        mine[0].unlink()
"""
FAILS_LATE = """
    import itertools, time, lib
    for step in itertools.count():
        time.sleep(0.001)
        assert step < lib.FAILS_AT, "shapes differ"
        print("step")
"""


@pytest.fixture
def marks(tmp_path):
    (marks := tmp_path / "kept/marks").mkdir(parents=True)
    yield marks
    assert (marks.parent / "ran").exists()
    assert list(marks.iterdir()) == []


def loop_of(repo, monkeypatch, source, command, **settings):
    repo.commit({"train.py": source, "lib.py": ""})
    monkeypatch.chdir(repo.path)
    loop = type("Loop", (Script,), {"command": command, "step_line": "^step", **settings})()
    loop.setup()
    return loop


@pytest.mark.parametrize("loop", ["steps()", "stubborn()", "in_a_thread()"])
def test_a_script_that_is_stopped_cleans_up(repo, monkeypatch, marks, loop):
    monkeypatch.setattr(process, "GRACE_S", 600)
    loop_of(repo, monkeypatch, CLEANS_UP.format(loop=loop), f"train.py {marks}").teardown()


def test_one_that_floods_until_its_time_is_up_cleans_up_and_is_clipped(
    repo, monkeypatch, marks, capsys
):
    loop = loop_of(repo, monkeypatch, CLEANS_UP.format(loop="floods()"), f"train.py {marks}")
    loop._deadline = 0
    with pytest.raises(process.ScriptTimeout):
        loop.warm_up()
    assert len(capsys.readouterr().out) <= KEPT_BYTES + 1


def test_one_whose_clean_up_hangs_is_killed(repo, monkeypatch):
    monkeypatch.setattr(process, "GRACE_S", 0.1)
    source = "import atexit, time; atexit.register(time.sleep, 10**6); print('step')"
    loop = loop_of(repo, monkeypatch, source, "train.py")
    (host,) = loop._running._hosts
    loop.teardown()
    assert host.process.returncode == -9


def test_a_script_cleans_up_when_the_other_side_has_failed(repo, marks):
    repo.commit({"train.py": CLEANS_UP.format(loop="steps()"), "lib.py": ""})
    repo.write({"lib.py": "1 / 0"})
    script = ("--script", f"train.py {marks}", "--step-line", "^step", "--bench", "peak_memory")
    done = repo.compare(*script, "--writable", marks.parent, "--no-explain")
    assert set(done.verdicts.values()) == {"broken"}


@pytest.mark.parametrize(("base_fails_at", "fails_gate"), [(10**9, True), (200, False)])
def test_a_late_failure_is_broken_with_its_own_error(repo, base_fails_at, fails_gate):
    repo.commit({"train.py": FAILS_LATE, "lib.py": f"FAILS_AT = {base_fails_at}"})
    repo.write({"lib.py": "FAILS_AT = 200  # after the steps that are taken in turns"})
    script = ("--script", "train.py", "--step-line", "step", "--bench", "step_time")
    flags = ("--threshold", "100%", "--no-explain", "--budget", "30", "--overtime", "10m")
    (row,) = repo.compare(*script, *flags, windows=WHOLE_WINDOWS).rows.values()
    assert (row["verdict"], row["fails_gate"]) == ("broken", fails_gate)
    assert "failed after step 200: AssertionError: shapes differ" in row["reason"]
    assert 'File "train.py", line 5' in row["output"]
