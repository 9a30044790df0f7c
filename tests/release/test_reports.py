"""Today's JSON has every field that a release documented, and a release's JSON still opens."""

import pytest

from tests.release.contents import broken_fields, json_fields, lost
from tests.release.github import BOT
from tests.release.project import MACHINE, RELEASES, read_json, released_fields, run_in_one_process

MANIFESTS = {folder: read_json(folder / "release.json") for folder in RELEASES}
REPORTS = [(folder, name) for folder in RELEASES for name in MANIFESTS[folder]["commands"]]

# These do not depend on the machine or on a default, so they must have the same values too.
_EXACT = {
    *("format", "workload", "label", "outcome", "good", "bad", "commit", "commits", "benchmark"),
    *("uncommitted", "unit", "better", "derived_from", "report_only", "state", "status"),
    *("backend", "dtype", "requested_dtype", "parameters", "flops_per_step"),
}


def exact_values(document):
    """Results are keyed by name, since their order follows the measurements."""
    found = {key: value for key, value in document.items() if key in _EXACT}
    for row in document.get("results", []):
        found[row["name"], row.get("machine")] = exact_values(row)
    return found | {f"row {i}": exact_values(r) for i, r in enumerate(document.get("rows", []))}


def assert_compatible(release, name, today):
    assert broken_fields(released_fields(release, name), json_fields(today)) == []
    assert lost(exact_values(read_json(release / "reports" / name)), exact_values(today)) == []


@pytest.mark.parametrize(("release", "name"), REPORTS, ids=lambda each: getattr(each, "name", each))
def test_the_same_command_writes_every_documented_field(release, project, name):
    manifest, path = MANIFESTS[release], project.folder / name
    if name == "diff.json":
        project.fetch_results()
    status = manifest["exit_codes"][name]
    project.stepwatch(*manifest["commands"][name], "--json", path, exits_with=status)
    today = read_json(path)
    assert_compatible(release, name, today)
    if name in ("compare.json", "diff.json"):
        assert failing(today) == failing(read_json(release / "reports" / name)) != {}


def failing(comparison):
    return {row["name"]: row["verdict"] for row in comparison["results"] if row["fails_gate"]}


def bench_commands(release):
    return {name: tuple(words) for name, words in MANIFESTS[release]["bench_commands"].items()}


@pytest.fixture(scope="module")
def benched(tmp_path_factory):
    """The JSON of each command. Releases share most of them."""
    folder = tmp_path_factory.mktemp("bench")
    commands = {words for release in RELEASES for words in bench_commands(release).values()}
    files = {words: f"{number}.json" for number, words in enumerate(sorted(commands))}
    run_in_one_process([[*words, "--json", file] for words, file in files.items()], folder)
    return {words: read_json(folder / file) for words, file in files.items()}


def test_bench_writes_every_documented_field(release, benched):
    for name, words in bench_commands(release).items():
        assert_compatible(release, name, benched[words])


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
