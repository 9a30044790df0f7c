"""A benchmark whose asv version changes loses its history."""

import pytest

from tests.release.contents import lost
from tests.release.project import HERE, read_json
from tests.release.versions import by_benchmark, versions_of

SUITES = {"benchmarks": HERE.parents[1] / "benchmarks", "suite": HERE / "suite"}


@pytest.mark.parametrize("suite", SUITES)
def test_benchmarks_keep_their_versions(release, suite):
    before = by_benchmark(read_json(release / "versions.json")[suite])
    assert before
    assert lost(before, by_benchmark(versions_of(SUITES[suite]))) == []
