"""The asv versions of a suite's benchmarks, as stock asv discovers them."""

import json
import subprocess
import sys

from tests.repos import Repo

_DISCOVER = "import sys, asv_runner.discovery as d; d.list_benchmarks(sys.argv[1], sys.stdout)"
# Releases have recorded their versions, so add tests and never edit one.
_PYTEST_FILES = {
    "perf/conftest.py": """
        import pytest

        @pytest.fixture
        def rows():
            return list(range(10))
    """,
    "perf/test_speed.py": """
        import pytest

        @pytest.mark.parametrize("start", [1])
        def test_with_fixtures(benchmark, rows, start):
            benchmark(sum, rows, start)  # a comment does not count

        class TestInAClass:
            @pytest.mark.benchmark
            def test_marked(self):
                sorted(range(10))
    """,
}


def versions_of(suite):
    """By class, each version with the methods that have it. Most classes have one version."""
    command = [sys.executable, "-B", "-P", "-c", _DISCOVER, str(suite)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return _by_class((each["name"], each["version"]) for each in json.loads(done.stdout))


def pytest_versions(folder):
    """The same for pytest benchmarks, which only `stepwatch run` gives a version."""
    import stepwatch  # not before write.py has chosen the release

    repo = Repo(folder, stepwatch={"pytest": ["perf"], "budget": 0.001, "anchor": False})
    repo.commit(_PYTEST_FILES)
    done = repo.stepwatch("run")
    assert done.returncode == 0, done.stderr
    rows = stepwatch.load_history(repo=folder)
    return _by_class((row["benchmark"], row["version"]) for row in rows)


def _by_class(versions):
    found = {}
    for name, version in versions:
        owner, _, method = name.rpartition(".")
        found.setdefault(owner, {}).setdefault(version, []).append(method)
    return found


def by_benchmark(versions):
    return {
        f"{owner}.{method}": version
        for owner, own in versions.items()
        for version, methods in own.items()
        for method in methods
    }
