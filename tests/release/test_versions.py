"""A benchmark whose asv version changes loses its history."""

import pytest

from tests.release.contents import lost
from tests.release.project import HERE, RELEASES, read_json
from tests.release.versions import by_benchmark, pytest_versions, versions_of

SUITES = {"benchmarks": HERE.parents[1] / "benchmarks", "suite": HERE / "suite"}


@pytest.mark.parametrize("suite", SUITES)
def test_benchmarks_keep_their_versions(release, suite):
    before = by_benchmark(read_json(release / "versions.json")[suite])
    assert before
    assert lost(before, by_benchmark(versions_of(SUITES[suite]))) == []


def test_pytest_benchmarks_keep_their_versions(tmp_path):
    stored = [read_json(release / "versions.json").get("pytest", {}) for release in RELEASES]
    assert any(stored)
    today = by_benchmark(pytest_versions(tmp_path))
    assert [line for each in stored for line in lost(by_benchmark(each), today)] == []
