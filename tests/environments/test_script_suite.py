"""`--script`, in a repository that has no suite and no configuration."""

import pytest

from tests.clocks import WHOLE_WINDOWS

SCRIPT = """
    import itertools, pathlib, time, model
    assert pathlib.Path("data/train.bin").read_text() == "tokens"
    pathlib.Path("out").mkdir()
    for step in itertools.count():
        began = time.perf_counter()
        time.sleep(0.003 + model.EVALUATION_S * (step % 5 == 0))
        print(f"step {step}, {model.SCORE} points")
"""
FLAGS = ("--script", "train.py", "--printed", r"points:higher=(\d+) points")


@pytest.fixture
def bare(repo):
    repo.write({"asv.conf.json": None, "benchmarks/__init__.py": None, ".gitignore": "*.bin"})
    files = {"sub/train.py": SCRIPT, "sub/data/prepare.py": "", "sub/data/train.bin": "tokens"}
    repo.commit(files | {"sub/model.py": "EVALUATION_S, SCORE = 0, 5"})
    return repo


def test_a_new_periodic_cost_and_a_printed_figure_are_judged_and_the_tree_is_untouched(bare):
    bare.write({"sub/model.py": "EVALUATION_S, SCORE = 0.03, 6"})
    before = bare.git("status", "--porcelain", "--ignored")
    asked = ("--link", "data", "--bench", "step_time|points", "--budget", "15", "--overtime", "5m")
    done = bare.compare(*FLAGS, *asked, cwd=bare.path / "sub", windows=WHOLE_WINDOWS)
    assert done.verdicts == {
        "script.Train.track_step_time": "regressed",
        "script.Train.track_points": "improved",
    }
    assert done.rows["script.Train.track_step_time"]["ratio"] > 1.3
    cause = done.rows["script.Train.track_step_time"]["causes"][0]
    assert (cause["file"], cause["line"], cause["changed"]) == ("sub/train.py", 7, False)
    assert (done.returncode, done.report["notes"]) == (1, [])
    assert bare.git("status", "--porcelain", "--ignored") == before


def test_missing_data_names_the_link(bare):
    done = bare.compare(*FLAGS, cwd=bare.path / "sub")
    assert done.returncode == 2
    assert "Pass --link sub/data," in done.rows["script.Train.track_step_time"]["reason"]


def test_find_names_the_commit(bare):
    culprit = bare.commit({"sub/model.py": "EVALUATION_S, SCORE = 0, 4"})
    bare.commit({"README": "two"})
    asked = ("--link", "sub/data", "--bench", "points")
    done = bare.find("HEAD~2..HEAD", *FLAGS, *asked, cwd=bare.path / "sub")
    assert done.report["commits"] == [culprit]


def test_stock_asv_runs_a_script_of_the_commit(repo):
    suite = r"""
        from stepwatch import Script
        class Loop(Script):
            command, printed = "train.py", {"points": r"(\d+) points"}
    """
    repo.commit({"train.py": "while True: print('5 points')", "benchmarks/loop.py": suite})
    repo.write({"train.py": "while True: print('6 points')"})
    done = repo.asv("run", "HEAD^!", "--bench", "points", "--show-stderr", "--quick")
    assert done.stdout.split()[-1].startswith("5"), done.stdout


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--printed", "a=(1)"), "need --script"),
        (("--script", "train.py", "--printed", "(1)"), "has no name"),
        (("--script", "train.py", "--link", "../elsewhere"), "--link takes a file or folder"),
    ],
)
def test_bad_flags_are_refused(bare, flags, said):
    done = bare.stepwatch("compare", *flags)
    assert done.returncode == 2
    assert said in done.stderr
