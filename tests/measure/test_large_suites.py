"""An existing suite may be far larger, and slower to import, than one budget covers."""

import io

import pytest

from stepwatch.measure.suite.discovery import Catalog
from stepwatch.measure.suite.selection import Selection
from stepwatch.report.terminal import make_console, print_page
from stepwatch.report.wording import page
from stepwatch.results.comparison import Comparison, Result
from stepwatch.results.machine import this_machine
from stepwatch.stats.paired.verdict import Verdict


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        (["^train"], ["train", "training", "train.gpu"]),
        ([r"^train\.Step"], ["train"]),
        ([r"^train\.gpu\.", "^data"], ["train", "train.gpu", "data"]),
        (["^trainingx?"], ["training"]),
        (["^train.gpu.time_(a|(b|c))$"], ["train", "train.gpu"]),
        (["^data[(]|x[)]"], None),
        ([r"^data\(|x\)"], None),
        *((each, None) for each in ([], ["train"], ["^train|x"], ["^t*"], ["^train", "x"])),
    ],
)
def test_only_an_anchored_filter_rules_modules_out(filters, kept):
    modules = ["train", "training", "train.gpu", "data"]
    assert list(filter(Selection(filters).may_match_in, modules)) == (kept or modules)


def test_an_anchored_filter_spares_the_import_of_other_modules(repo, tmp_path):
    mark = repo.may_write(tmp_path / "imported")
    repo.commit(
        {
            "benchmarks/light.py": "def track_one(): return 1",
            "benchmarks/heavy.py": f"open({str(mark)!r}, 'w')\ndef track_two(): return 2",
        }
    )
    assert "light.track_one" in repo.stepwatch("compare", "--bench", "^light").stdout
    assert not mark.exists()

    repo.write({"benchmarks/other.py": "def f(): return 3\nf.benchmark_name = 'light.track_f'"})
    assert "light.track_f" in repo.stepwatch("compare", "--bench", "^light").stdout


def test_a_module_that_is_slow_to_import_is_named():
    (note,) = Catalog(import_s={"quick": 3.0, "graphs": 41.2}).slow_imports()
    assert "graphs took 41 s" in note


def test_benchmarks_that_the_budget_did_not_reach_are_named_on_one_line():
    unreached = [Result(name=f"s.time_{n}", verdict=Verdict.INCONCLUSIVE) for n in range(300)]
    seen = Result(name="s.time_seen", verdict=Verdict.INCONCLUSIVE, base=1.0, head=1.1, ratio=1.1)
    comparison = Comparison(
        **dict.fromkeys(["base", "head", "base_subject", "head_subject", "environment"], "x"),
        results=(seen, *unreached),
        machine=this_machine(),
        base_versions={},
        head_versions={},
        launch_method="fork",
        budget_s=1,
        elapsed_s=1,
    )
    stream = io.StringIO()
    print_page(page(comparison), make_console(stream))
    rows = [line for line in stream.getvalue().splitlines() if "s.time_" in line]
    assert len(rows) == 2
    assert rows[0].removeprefix("Not reached: ").split(", ") == [row.name for row in unreached]
    assert "s.time_seen" in rows[1]
