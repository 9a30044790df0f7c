"""The benchmark harness marks answers, survives failures, and keeps the page's own text."""

import json

import psutil
import pytest

from tests.yardstick.make_repo import git
from tools.figures import answers, page
from tools.figures.inputs import PLANTED_LINE, Edit, Edited, Suite, fresh_copy
from tools.figures.running import ROOT, Command, Options, Output, Run, Scenario, run
from tools.figures.scenarios import QUICK_PASS
from tools.figures.studies import STUDIES

EDITED = Edited(None, {"a.py": "x = 1\ny = 1\n"}, [Edit("a.py", "y = 1", "y = 2")])
FLOOR = Command("floor", "true")


def saying(line):
    return Command("tool", line, lambda output: output.text.split())


def scenario(other=FLOOR, source=EDITED):
    return Scenario("what", "size", source, saying("true"), other, {"a", "b"}, "allowed.*")


@pytest.fixture
def options(tmp_path):
    return Options(tmp_path, None, 60)


def test_an_answer_is_held_to_the_truth(options):
    done = run(scenario(), saying("echo a c allowed1"), options)
    assert (done.missed, done.false, done.failure) == (("b",), ("c",), None)
    assert done.wall_s > 0 and done.peak_bytes > 1e6


def test_each_run_has_an_untouched_copy(options):
    assert run(scenario(), Command("floor", "rm a.py"), options).failure is None
    assert run(scenario(), Command("floor", "rm a.py"), options).failure is None
    assert len(list((options.folder / "inputs").iterdir())) == 1


def test_failures_are_recorded_and_not_raised(options):
    assert run(scenario(), Command("floor", "exit 3"), options).failure == "exit code 3"
    crashes = Command("tool", "exit 2", answers.gate)
    assert run(scenario(), crashes, options).failure == "no answer, exit code 2"
    stale = Edited(None, {"a.py": ""}, [Edit("a.py", "gone", "")])
    assert run(scenario(source=stale), FLOOR, options).failure == "it could not be started"


def test_a_run_over_its_limit_is_stopped_with_its_children(tmp_path):
    hangs = Command("floor", f"sleep 600 & echo $! > {tmp_path}/pid; wait")
    assert run(scenario(), hangs, Options(tmp_path, None, 2)).failure == "stopped after 2 s"
    with pytest.raises(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        child.wait(10)
        child.status()


def test_inputs_say_where_their_change_is(tmp_path):
    fresh_copy(EDITED, tmp_path / "edited", tmp_path, None)
    assert (tmp_path / "edited" / PLANTED_LINE).read_text() == "a.py:2"
    fresh_copy(Suite(2, commits=3), repo := tmp_path / "suite", tmp_path, None)
    assert git(repo, "log", "--format=%H", "-S", "{1: 25}") == git(repo, "rev-parse", "culprit")


@pytest.mark.parametrize(("head_s", "is_slower"), [(1.1, False), (1.2, True), (0.5, False)])
def test_hyperfine_has_to_beat_its_own_spread(tmp_path, head_s, is_slower):
    sides = [{"mean": 1.0, "stddev": 0.1}, {"mean": head_s, "stddev": 0.1}]
    (tmp_path / "report.json").write_text(json.dumps({"results": sides}))
    assert answers.hyperfine_finds_slower(Output(tmp_path / "repo", "", 0)) == is_slower


def took(wall_s, **more):
    return Run(wall_s, wall_s, 10**8, **more)


@pytest.mark.parametrize(
    ("other", "ours", "theirs", "goal"),
    [
        (FLOOR, took(3), took(1), "Met"),
        (FLOOR, took(3.1), took(1), "Missed"),
        (FLOOR, took(1, missed=("a",)), took(1), "Missed"),
        (saying(""), took(1), took(2), "Met"),
        (saying(""), took(1.1), took(2), "Missed"),
        (saying(""), took(1, false=("c",)), took(9), "Missed"),
        (saying(""), took(1, false=("c",)), took(9, missed=("a",)), "Met"),
        (saying(""), Run(failure="stopped"), took(9), "Missed"),
        (saying(""), took(1), Run(failure="stopped"), "Unknown"),
    ],
)
def test_the_goal_takes_speed_and_an_answer_as_right(other, ours, theirs, goal):
    assert page.cells(scenario(other), [page.Trial(ours, theirs, "", "", 0)])[-1] == goal


def test_repeated_runs_give_a_rate():
    runs = [took(1), took(2, false=("c",)), took(9), Run(failure="stopped")]
    said = "2.0 s, 100 MB, **wrong in 1 of 4: 1 false**, **failed in 1 of 4: stopped**"
    assert page.cost(runs) == said


def test_only_the_table_of_the_page_is_rewritten():
    old = (ROOT / "docs/figures.md").read_text()
    results = {"what: size": [page.Trial(took(2), took(1), "abc", "a laptop", busy_share=0.9)]}
    new = page.rewritten(old, [scenario(), QUICK_PASS[0]], results)
    before, _, rest = new.partition("<!-- generated -->")
    table, _, after = rest.partition("<!-- end of generated -->")
    assert old.startswith(before) and old.endswith(after) and before and after
    assert "| what | size | 2.0 s, 100 MB | floor | 1.0 s, 100 MB | 2.00 | Met |" in table
    assert "commit abc, on a laptop" in table and "was loaded" in table and "Not run" in table


def test_no_two_scenarios_share_their_results():
    titles = [each.title for each in (*QUICK_PASS, *STUDIES)]
    assert len(set(titles)) == len(titles)
