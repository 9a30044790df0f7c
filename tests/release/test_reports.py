"""Today's JSON has every field that a release wrote, and a release's JSON still opens."""

import pytest

from tests.release.contents import lost
from tests.release.github import BOT
from tests.release.project import MACHINE, read_json, released, run_in_one_process
from tests.release.surface import breaks, json_fields

# These do not depend on the machine, so they must have the same values too.
_EXACT = {
    *("format", "workload", "label", "outcome", "good", "bad", "commit", "commits", "benchmark"),
    *("uncommitted", "budget_s", "unit", "better", "derived_from", "report_only", "state"),
    *("backend", "dtype", "requested_dtype", "parameters"),
}


def exact_values(document):
    """Results are keyed by name, since their order follows the measurements."""
    found = {key: value for key, value in document.items() if key in _EXACT}
    if "settings" in document:  # of a bench row; parity's threads follow the cores
        found["settings"] = document["settings"] | {"threads": None}
    found |= {row["name"]: exact_values(row) for row in document.get("results", [])}
    return found | {f"row {i}": exact_values(r) for i, r in enumerate(document.get("rows", []))}


def assert_compatible(release, name, today):
    assert breaks(released(release, name), json_fields(today)) == []
    assert lost(exact_values(read_json(release / "reports" / name)), exact_values(today)) == []


@pytest.mark.parametrize("name", ["compare.json", "find.json", "calibrate.json"])
def test_the_same_command_writes_every_released_field(release, project, name):
    manifest, path = read_json(release / "release.json"), project.folder / name
    status = manifest["exit_codes"][name]
    project.stepwatch(*manifest["commands"][name], "--json", path, exits_with=status)
    today = read_json(path)
    assert_compatible(release, name, today)
    if name == "compare.json":
        before = read_json(release / "reports" / name)
        assert failing(today) == failing(before)


def failing(comparison):
    return {row["name"]: row["verdict"] for row in comparison["results"] if row["fails_gate"]}


def test_bench_writes_every_released_field(release, tmp_path):
    commands = read_json(release / "release.json")["bench_commands"]
    run_in_one_process([[*commands[name], "--json", name] for name in commands], tmp_path)
    for name in commands:
        assert_compatible(release, name, read_json(tmp_path / name))


def test_bench_show_opens_released_files(release, tmp_path):
    """It shows every decimal figure that the release showed."""
    shown = read_json(release / "bench-show.json")
    assert len(shown) >= 4
    commands = [["bench", "show", str(release / "reports" / name)] for name in shown]
    output = run_in_one_process(commands, tmp_path).replace(",", "")
    for name, figures in shown.items():
        assert [figure for figure in figures if figure not in output] == [], name


def test_the_released_part_is_reported_whole_in_the_released_comment(release, project, github):
    event, part = project.check_out_the_pull_request(), release / "reports/part.json"
    comment = read_json(release / "comment.json") | {"id": 5, "user": BOT}
    github.finish_run(event["pull_request"], part, [comment])
    out = project.folder / "report"
    project.step("report", event=event, github=github, out=out, exits_with=1)

    before, today = read_json(part)["comparison"], read_json(out / f"{MACHINE}.json")
    for comparison in (before, today):
        comparison["results"] = {row["name"]: row for row in comparison["results"]}
    assert lost(before, today) == []
    (check,) = github.sent("POST", "check-runs")
    assert (check["name"], check["conclusion"]) == ("stepwatch", "failure")
    assert len(github.sent("PATCH", "issues/comments/5")) == 1
    assert github.sent("POST", "issues/9/comments") == []


def test_the_measuring_step_writes_a_part_with_every_released_field(release, project):
    """The relay reads it with the default branch's stepwatch, which may be the release."""
    event, out = project.check_out_the_pull_request(), project.folder / "part"
    # The cheapest suite will do, since compare.json holds the fields of the results.
    (project.path / "benchmarks/training.py").unlink()
    (project.path / "benchmarks/suite.py").write_text("def track_one():\n    return 1\n")
    project.step("measure", event=event, runner=MACHINE, shard=1, out=out)
    before, today = read_json(release / "reports/part.json"), read_json(out / "part.json")
    fields = {k: v for k, v in released(release, "part.json").items() if ".results[]" not in k}
    assert breaks(fields, json_fields(today)) == []
    assert lost({key: before[key] for key in ("format", "part", "head")}, today) == []
