import html

import pytest

from stepwatch.history.investigations import Investigation
from stepwatch.history.storage.records import write_record
from stepwatch.results.comparison import Cause
from stepwatch.results.search import Culprit, Search
from stepwatch.site.publish import publish
from stepwatch.stats.paired.verdict import Verdict
from tests.history.folders import Folder
from tests.report.test_comparison_forms import MIXED, result


@pytest.fixture
def folder(tmp_path):
    """Every other commit has results, and those at 10 and 20 are slower."""
    folder = Folder(tmp_path, commits=30)
    folder.add("s.time_a", [1.0] * 5 + [2.0] * 5 + [4.0] * 5, step=2)
    return folder


def pages_after_search(folder, outcome, machine="runner"):
    good, slow, bad = folder.hashes[8:11]
    cause = Cause("<b>aten::item", 0, 300, 0, 0.002)
    row = result("s.time_a", Verdict.REGRESSED, 2.0, causes=(cause,))
    culprit = Culprit(commit=slow, parent=good, subject="Log the loss", share=1, result=row)
    search = Search(
        outcome=outcome,
        commits={"found": (slow,), "ambiguous": (slow, bad)}.get(outcome, ()),
        good=good,
        bad=bad,
        benchmark=row.name,
        ends=(row,),
        culprits=(culprit,) * (outcome == "found"),
        subjects={},
        machine=MIXED.machine,
        versions={},
        budget_s=60,
        elapsed_s=5,
    )
    record = Investigation(commit=bad, machine=machine, benchmarks=(row.name,), search=search)
    write_record(folder.results, "investigations", record)
    publish(folder.results, out := folder.repo / "site", repo=folder.repo)
    names = ("changes", f"commits/{bad}", f"commits/{folder.hashes[20]}")
    return [(out / f"{name}.html").read_text() for name in names]


@pytest.mark.parametrize(
    ("outcome", "words"),
    [
        ("found", html.escape("<b>aten::item  0 → 300 calls")),
        ("ambiguous", "narrowed it to"),
        ("no-change", "found no change"),
        ("inconclusive", "could not name a commit"),
    ],
)
def test_a_finding_shows_what_its_search_found_and_no_other_does(folder, outcome, words):
    assert [page.count(words) for page in pages_after_search(folder, outcome)] == [1, 1, 0]


def test_a_search_on_another_machine_explains_nothing_here(folder):
    assert not any("A search" in page for page in pages_after_search(folder, "found", "other"))
