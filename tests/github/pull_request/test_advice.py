"""When there is a comment, and how it ends."""

import pytest

from stepwatch.github.matrix import HOSTED, Part
from stepwatch.github.pull_request import comment
from stepwatch.github.pull_request.collecting import PartStatus
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.github.pull_request.part_file import PartFile
from tests.github.workspace import SLOW, comparison, report, result, runner, shown


def outcome_of(*rows, **fields):
    file = PartFile(part=HOSTED.name, head="", comparison=comparison(*rows))
    status = PartStatus(Part(HOSTED), "done", file) if rows else PartStatus(Part(HOSTED), "missing")
    return Outcome("a" * 40, "", [status], "accept-slowdown", **{"has_commands": True} | fields)


@pytest.mark.parametrize(
    ("outcome", "verdict", "is_news", "advice"),
    [
        (outcome_of(result()), "passed", False, "Nothing is needed"),
        (outcome_of(result(verdict="improved")), "passed", True, "Nothing is needed"),
        (outcome_of(result(), gate_edits=["asv.conf.json"]), "passed", True, "Nothing is needed"),
        (outcome_of(result(verdict="inconclusive")), "passed", False, "or raise `budget`"),
        (outcome_of(result(verdict="inconclusive", looks_worse=True)), "passed", True, "settle"),
        (outcome_of(SLOW), "regressed", True, r"`/stepwatch accept ^suite\.time_step$`"),
        (outcome_of(SLOW, has_commands=False), "regressed", True, "re-run the jobs"),
        (outcome_of(), "incomplete", True, "why a runner gave no result"),
    ],
)
def test_the_report_ends_with_what_to_do_next(outcome, verdict, is_news, advice):
    *_, last, _source = comment.render(outcome, 60_000).split("\n\n")
    assert last.startswith("**Next:**") and advice in last
    assert (outcome.verdict, outcome.is_news) == (verdict, is_news)


def test_the_report_says_what_was_not_judged():
    rows = [result(name, name) for name in ("unchanged", "inconclusive", "no-baseline", "skipped")]
    text = comment.render(outcome_of(*rows, result("advisory", report_only=True)), 60_000)
    listed = text.partition("**Not judged**\n\n")[2].partition("\n\n")[0].splitlines()
    assert sorted(line.removeprefix("- On `github-hosted`, 1 ") for line in listed) == [
        "inconclusive: `inconclusive`.",
        "skipped: `skipped`.",
        "that only report: `advisory`.",
        "with no baseline: `no-baseline`.",
    ]
    assert "Not judged" not in comment.render(outcome_of(result()), 60_000)


def test_quiet_mode_speaks_only_for_news_and_then_keeps_its_comment_true(workspace, github):
    workspace.set_up(runners=[runner("cpu")], github={"quiet": True})

    def push(row, pull=None):
        pull, run = workspace.propose(pull=pull)
        workspace.deliver(run, "cpu", row)
        report(workspace, pull)
        return pull

    pull = push(result())
    assert not github.bodies(pull) and github.merge_box(pull["head"]["sha"]) == "passes"
    assert "Failed" in shown(github, push(SLOW, pull))[1]
    assert "Passed" in shown(github, push(result(), pull))[1]
