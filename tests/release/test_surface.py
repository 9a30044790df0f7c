"""Every name that a release's user docs show is still there, unless the changelog says so."""

import pytest

from tests.release.contents import broken_fields
from tests.release.project import HERE, MACHINE, deliberate_breaks, released_names
from tests.release.surface import documented, offered, unannounced


@pytest.fixture(scope="module")
def today():
    return offered()


@pytest.mark.parametrize(
    "section", ["commands", "variables", "settings", "python", "records", "verdicts"]
)
def test_no_documented_name_is_gone(release, today, section):
    names = released_names(release, section)
    assert names
    gone = [name for name in names if name not in today[section]]
    assert gone == [], "put them back, or list them in breaks.txt and in CHANGELOG.md"


def test_the_changelog_names_each_deliberate_break():
    changelog = (HERE.parents[1] / "CHANGELOG.md").read_text()
    assert unannounced(deliberate_breaks(), changelog) == []


def test_a_break_is_announced_only_by_its_own_name_as_code():
    breaks = ["stepwatch run/--gate", "stepwatch.Result/pairs", "$.results[].work"]
    changelog = "Replace `run --gate` with `--gates`. It takes fewer pairs, and `work_s`."
    assert unannounced(breaks, changelog) == breaks[1:]


def test_only_code_on_a_page_for_users_documents_a_name(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("Use --plain.\n```sh\nstepwatch run --sync\n```")
    (tmp_path / "docs/run.md").write_text("It takes `--gate`.")
    (tmp_path / "docs/architecture.md").write_text("It also takes `--debug`.")
    names = [f"stepwatch run/--{flag}" for flag in ("sync", "gate", "plain", "debug")]
    assert documented(tmp_path, "commands", [*names, "stepwatch walk/--gate"]) == names[:2]


def test_every_setting_is_accepted(release, project):
    assert project.machines_under(release / "every-setting.json") == [MACHINE, "laptop"]


def test_the_configuration_that_init_wrote_is_accepted(release, project):
    assert project.machines_under(release / "init/asv.conf.json") == ["github-hosted"]


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        (["int"], None, True),
        (["int"], ["float"], True),
        (["float"], ["int"], False),
        (["float"], ["float", "null"], True),
        (["float", "null"], ["null"], True),
        (["null"], ["str"], False),
    ],
)
def test_what_breaks_a_field(before, after, is_broken):
    today = {"$.new": ["int"]} | ({"$.a": after} if after else {})
    assert bool(broken_fields({"$.a": before}, today)) == is_broken
