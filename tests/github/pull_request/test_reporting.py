import json
import re

import pytest

from stepwatch.github.pull_request import reporting
from stepwatch.results.comparison import Cause
from tests.github.stand_in.server import Fault, Reply
from tests.github.workspace import SLOW, comparison, relay, report, result, runner, shown, watch


def test_runners_and_shards_share_one_comment_with_the_worst_first(workspace, github):
    gpu = runner("gpu", shards=3, backends=["CUDA"], preset="large")
    workspace.set_up(runners=[runner("cpu"), gpu])
    pull, run = workspace.propose()
    cause = Cause("aten::mm", 9, 9, 0.001, 0.004)
    workspace.deliver(run, "cpu", result())
    workspace.deliver(run, "gpu (1 of 3)", result("suite.time_calm"))
    workspace.deliver(run, "gpu (2 of 3)", result(verdict="regressed", causes=(cause,)))
    workspace.deliver(run, "gpu (3 of 3)")
    assert report(workspace, pull) == 1
    conclusion, comment = shown(github, pull)
    assert conclusion == "failure"
    assert "| `gpu` | 1 regressed, 1 unchanged |\n| `cpu` | 1 unchanged |" in comment
    assert "aten::mm" in comment
    assert (
        "STEPWATCH_BACKENDS=cuda STEPWATCH_PRESET=large stepwatch compare aaaaaaaaaaaa" in comment
    )
    first, _, rest = comment.partition("\n")[2].partition("\n\n")
    opening = "**stepwatch: Failed: 1 regressed; also 2 unchanged.**"
    assert first == f"{opening} `suite.time_step` `+50.0%` on `gpu`."
    folded = re.fullmatch(r"<details>.*?\n\n(.*)\n\n</details>\n\n<sub>.*</sub>\n", rest, re.DOTALL)
    assert f"{first}\n\n{folded[1]}" in workspace.summary and "forged" not in comment
    assert "suite.time_calm" in (workspace.folder / "out/gpu.html").read_text()


@pytest.mark.parametrize(
    ("optional", "conclusion", "verdict"),
    [(False, "failure", "incomplete"), (True, "neutral", "passed")],
)
def test_an_offline_runner_is_missing_and_holds_nobody_back(
    workspace, github, optional, conclusion, verdict
):
    workspace.set_up(runners=[runner("cpu"), runner("gpu", optional=optional)])
    pull, run = workspace.propose()
    github.set_job(run, "measure gpu", "queued")
    began, meanwhile = github.clock.now(), []
    github.clock.alarms += [
        (began + 60, lambda: workspace.deliver(run, "cpu", result())),
        (began + 180, lambda: meanwhile.append(shown(github, pull))),
    ]
    watch(workspace, pull)
    assert workspace.outputs["verdict"] == verdict
    ((early, text),) = meanwhile
    assert early is None and "| `cpu` | 1 unchanged |\n| `gpu` | waiting |" in text
    assert 1190 < github.clock.now() - began < 1260
    assert shown(github, pull)[0] == conclusion
    assert (
        "| `gpu` | **missing**: `no runner with the labels self-hosted, gpu"
        in shown(github, pull)[1]
    )
    assert len(github.checks) == 1


def test_optional_runners_that_are_all_away_are_no_pass(workspace):
    workspace.set_up(runners=[runner("gpu", optional=True)], github={"deadline": 5})
    assert report(workspace, workspace.propose()[0]) == 2


def test_a_runner_that_is_busy_with_its_other_shard_is_waited_for(workspace, github):
    workspace.set_up(runners=[runner("cpu", shards=2)], github={"deadline": "1m"})
    pull, run = workspace.propose()
    github.set_job(run, "measure cpu (1 of 2)", "in_progress")
    parts = ["cpu (1 of 2)", "cpu (2 of 2)"]
    github.clock.alarms += [
        (github.clock.now() + 300, lambda: [workspace.deliver(run, p, result(p)) for p in parts])
    ]
    watch(workspace, pull)
    assert sum(github.clock.sleeps) > 290 and shown(github, pull)[0] == "success"


@pytest.mark.parametrize("job", ["plan", "measure cpu"])
def test_a_job_that_failed_is_not_waited_for(workspace, github, proposed, job):
    pull, run = proposed
    github.set_job(run, job, "completed", "failure")
    assert report(workspace, pull) == 2
    assert not github.clock.sleeps and "**failed**" in shown(github, pull)[1]


@pytest.mark.parametrize(("taken_by", "status"), [("box", 2), ("", 0)])
def test_an_optional_runner_is_not_excused_a_job_that_it_took(workspace, github, taken_by, status):
    workspace.set_up(runners=[runner("cpu"), runner("gpu", optional=True)])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", result())
    github.set_job(run, "measure gpu", "completed", "cancelled", taken_by)
    assert report(workspace, pull) == status


def test_a_runner_that_skipped_everything_is_no_pass(workspace, github, proposed):
    pull, run = proposed
    workspace.deliver(run, "cpu", result(verdict="skipped", base=None, head=None))
    assert report(workspace, pull) == 2
    assert "nothing was compared" in shown(github, pull)[1]


def test_a_result_that_ruled_out_too_little_makes_the_check_incomplete(workspace, github, proposed):
    pull, run = proposed
    vague = result("suite.time_noisy", "inconclusive", incomplete=True, ruled_out=0.3)
    workspace.deliver(run, "cpu", result(), vague)
    assert report(workspace, pull) == 2
    comment = shown(github, pull)[1]
    assert "Incomplete: 1 result could not support a pass" in comment
    assert "not ruled out for `suite.time_noisy`" in comment
    assert "The check passes" not in comment


def test_a_second_attempt_waits_for_its_own_result(workspace, github, proposed):
    pull, run = proposed
    workspace.deliver(run, "cpu", result())
    run["run_started_at"] = github.stamp()
    github.clock.alarms.append(
        (github.clock.now() + 5, lambda: workspace.deliver(run, "cpu", SLOW))
    )
    relay(workspace, run, "in_progress")
    assert shown(github, pull)[0] == "failure"


def test_a_late_report_for_an_older_push_replaces_nothing(workspace, github, proposed):
    pull, older = proposed
    older_event = json.loads(json.dumps(pull))
    _, newer = workspace.propose(pull=pull)
    workspace.deliver(newer, "cpu", SLOW)
    report(workspace, pull)
    before = shown(github, pull)
    workspace.deliver(older, "cpu", result())
    report(workspace, older_event)
    assert relay(workspace, older) == 0
    assert shown(github, pull) == before
    assert github.check_on(older["head_sha"])["conclusion"] == "success"


def test_someone_elses_comment_is_not_taken_for_ours_and_doubles_go(workspace, github, proposed):
    pull, run = proposed
    pasted = "<!-- stepwatch run 999 -->"
    github.add_comment(pull["number"], pasted, {"login": "stranger"})
    for _ in range(2):
        github.add_comment(pull["number"], "<!-- stepwatch run 0 -->")
    workspace.deliver(run, "cpu", SLOW)
    report(workspace, pull)
    theirs, ours = github.bodies(pull)
    assert theirs == pasted and "Failed" in ours


def test_a_comment_that_opens_a_new_page_is_not_posted_twice(workspace, github, proposed):
    pull, run = proposed
    for _ in range(100):
        github.add_comment(pull["number"], "Thanks", {"login": "stranger"})
    github.clock.alarms.append(
        (github.clock.now() + 30, lambda: workspace.deliver(run, "cpu", SLOW))
    )
    watch(workspace, pull)
    (ours,) = github.bodies(pull)[100:]
    assert "Failed" in ours


@pytest.mark.parametrize(("row", "status", "words"), [(SLOW, 1, "Failed"), (result(), 0, "Passed")])
def test_the_summary_and_exit_code_hold_when_it_cannot_post(
    workspace, github, proposed, row, status, words, capsys
):
    pull, run = proposed
    workspace.is_read_only = True
    workspace.deliver(run, "cpu", row)
    assert report(workspace, pull) == status
    assert words in workspace.summary and "could not be posted" in capsys.readouterr().out
    assert relay(workspace, run) != 0


def test_a_refused_check_does_not_cost_the_comment(workspace, github, proposed):
    pull, run = proposed
    github.faults.append(Fault("POST check-runs", Reply({"message": "Validation Failed"}, 422)))
    workspace.deliver(run, "cpu", SLOW)
    assert report(workspace, pull) == 1
    assert github.bodies(pull) and not github.checks


def test_a_long_report_is_cut_with_its_regressions_kept(workspace, github, proposed):
    pull, run = proposed
    calm = [result(f"suite.time_calm_{'é' * 40}({n})") for n in range(2000)]
    slow = [result(f"suite.time_slow({n})", "regressed", reason="why " * 99) for n in range(400)]
    workspace.deliver(run, "cpu", *calm, *slow, result("suite.b", "broken", output="x" * 10**6))
    report(workspace, pull)
    comment = shown(github, pull)[1]
    assert len(comment.encode()) < 65_000 and len(workspace.summary.encode()) < 2**20
    assert all(f"`{row.name}`" in comment for row in slow) and "2,000 rows left out" in comment


def test_more_regressions_than_fit_are_counted(workspace, github, proposed):
    pull, run = proposed
    workspace.deliver(
        run, "cpu", *(result(f"suite.time_slow({n})", "regressed") for n in range(3000))
    )
    report(workspace, pull)
    comment = shown(github, pull)[1]
    kept = comment.count("| **✗ regressed**, fails gate |")
    assert kept > 700 and f"{3000 - kept:,} rows left out" in comment


def test_a_benchmarks_text_mentions_nobody_and_breaks_no_table(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu")])
    pull, run = workspace.propose()
    text = "@octocat | `` #1\n\n</details><img src=x> ```\n@octocat"
    github.files[pull["number"]] = [f"benchmarks/{text}"]
    row = result(
        text,
        "regressed",
        unit=text,
        reason=text,
        output=text,
        causes=(Cause(text, 1, 1, 1, 2, source=text, module=text, file=text, line=1),),
    )
    workspace.deliver(run, "cpu", comparison=comparison(row, notes=(text,), head_subject=text))
    workspace.deliver(run, "gpu", error=text)
    report(workspace, pull)
    comment = shown(github, pull)[1]
    prose = re.sub(r"(?ms)^(`{3,})text\n.*?\n\1$", "", comment)
    prose = re.sub(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)", "", prose)
    assert "@octocat" in comment and not re.search("@|<img|#1", prose)
    rows = [line for line in comment.splitlines() if line.startswith("|")]
    assert [len(re.findall(r"(?<!\\)\|", line)) for line in rows] == [3] * 4 + [7] * 3


def test_the_base_lists_the_runners_and_edits_to_the_gate_are_called_out(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu")], github={"deadline": 5})
    config = json.loads((workspace.repo.path / "asv.conf.json").read_text())
    config["stepwatch"]["runners"].pop()
    pull, run = workspace.propose({"asv.conf.json": json.dumps(config)})
    edited = [".github/workflows/stepwatch-pull-request.yml", "asv.conf.json", "benchmarks/a.py"]
    github.files[pull["number"]] = [*edited, "model.py"]
    workspace.deliver(run, "cpu", result())
    assert report(workspace, pull) == 2
    assert f"what judges it: `{'`, `'.join(edited)}`." in shown(github, pull)[1]


def test_an_edit_to_a_configuration_of_another_name_is_called_out(workspace, github, proposed):
    pull, run = proposed
    workspace.repo.git("mv", "asv.conf.json", "speed.json")
    github.files[pull["number"]] = ["speed.json"]
    workspace.deliver(run, "cpu", result())
    reporting.report(workspace.job("speed.json", pull_request=pull), workspace.folder / "out")
    assert "what judges it: `speed.json`." in shown(github, pull)[1]
