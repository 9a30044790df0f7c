"""Sides of one commit that differ in their command, their variables or their packages."""

import pytest

from stepwatch.comparing.run import CompareRequest, run_comparison
from stepwatch.config.project import load_config
from stepwatch.environments.script_suite import ScriptRequest, script_config
from stepwatch.measure.selection import Selection
from stepwatch.measure.session import SessionOptions
from stepwatch.measure.side import Variant
from stepwatch.progress import Progress

pytestmark = pytest.mark.slow

SUITE = """
    import os, tabulate

    def track_variable():
        return int(os.environ.get("WIDTH", 1))

    def track_package():
        return getattr(tabulate, "WIDTH", 1)

    track_variable.deterministic = track_package.deterministic = True
"""


def compare(config, bench=(), **variants):
    request = CompareRequest("HEAD", "HEAD", Selection(bench), False, SessionOptions(**variants))
    comparison = run_comparison(config, request, Progress())
    assert "Base and head are the same code." not in comparison.notes
    return {row.name.rpartition("track_")[2]: (row.base, row.head) for row in comparison.results}


def test_each_side_has_its_own_variables_and_packages_and_all_is_measured(repo, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    (packages / "tabulate.py").write_text("WIDTH = 3")
    repo.commit({"benchmarks/suite.py": SUITE})
    config = load_config(repo.path).overriding(affected=True)
    base, head = Variant(variables={"WIDTH": "2"}), Variant(packages=[packages])
    assert compare(config, base=base, head=head) == {"variable": (2, 1), "package": (1, 3)}


def test_each_side_has_its_own_command(repo):
    repo.commit({"run.py": "import sys\nfor _ in range(50): print('size', sys.argv[1])"})
    config = script_config(ScriptRequest("run.py 2", {"size": r"size (\d+)"}), repo.path)
    assert compare(config, "size", head=Variant(command="run.py 5")) == {"size": (2, 5)}
