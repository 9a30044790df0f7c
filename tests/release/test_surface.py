"""Every name that a release offered is still there, and is called in the same way."""

import pytest

from stepwatch import UserError
from stepwatch.backends import Absent
from stepwatch.workloads import Workload
from tests.release.contents import lost
from tests.release.project import read_json, released
from tests.release.surface import breaks, surface


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("today"))


@pytest.mark.parametrize("section", ["commands", "variables", "settings", "python"])
def test_nothing_is_removed_or_changed(release, today, section):
    assert breaks(released(release, section), today[section]) == []


def test_every_setting_is_accepted_and_gives_the_workflows_the_same_jobs(release, project):
    jobs = project.jobs_for(release / "every-setting.json")
    assert lost(read_json(release / "jobs.json"), jobs) == []


def test_the_configuration_that_init_wrote_is_accepted(release, project):
    (project.path / "asv.conf.json").write_bytes((release / "init/asv.conf.json").read_bytes())
    assert '"runner": "github-hosted"' in project.step("machines").result


class Idle(Workload):
    param_names = ["preset", "backend"]

    def build(self):
        pass

    def sample(self, wanted):
        return {}


def test_the_variables_still_choose_a_workloads_cells(monkeypatch):
    monkeypatch.setenv("STEPWATCH_PRESET", "full")
    monkeypatch.setenv("STEPWATCH_BACKENDS", "mlx")
    with pytest.raises(Absent, match="STEPWATCH_PRESET"):
        Idle().setup("small", "cpu")
    with pytest.raises(Absent, match="STEPWATCH_BACKENDS"):
        Idle().setup("full", "cpu")
    monkeypatch.setenv("STEPWATCH_BACKENDS", "abacus")
    with pytest.raises(UserError, match="abacus"):
        Idle().setup("full", "cpu")


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        ({"f/a": {"default": 1}}, {}, True),
        ({"f/a": {"default": 1}}, {"f/a": {"default": 2}}, True),
        ({"f/a": {"default": 1}}, {"f/a": {"required": True}}, True),
        ({"f/a": {"required": True}}, {"f/a": {"default": 1}}, False),
        ({}, {"f/a": {"required": True}}, True),
        ({}, {"f/a": {"default": 1}, "g": {}, "g/a": {"required": True}}, False),
        ({"$.a": {"types": ["int"]}}, {"$.a": {"types": ["float"]}}, True),
        ({"$.a": {"types": ["float"]}}, {"$.a": {"types": ["int"]}}, False),
        ({"$.a": {"types": ["float"]}}, {"$.a": {"types": ["float", "null"]}}, True),
        ({"$.a": {"types": ["float", "null"]}}, {"$.a": {"types": ["null"]}}, True),
        ({"$.a": {"types": ["null"]}}, {"$.a": {"types": ["str"]}}, False),
    ],
)
def test_what_counts_as_a_break(before, after, is_broken):
    assert bool(breaks({"f": {}} | before, {"f": {}} | after)) == is_broken
