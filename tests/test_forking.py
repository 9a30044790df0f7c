import multiprocessing
import os
import signal
import sys

import pytest

from stepwatch import forking
from stepwatch.history import findings
from stepwatch.history.storage import columns
from stepwatch.site import pages
from stepwatch.site.publish import publish
from tests.site.generated import generate

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    if sys.platform == "linux":
        monkeypatch.setattr(forking, "_usable_cores", lambda: 3)


def test_results_come_in_order_and_only_large_work_is_forked():
    def work(batch):
        return list(batch), os.getpid()

    for is_large in (False, True):
        batches, ids = zip(*forking.map_batches(work, range(7), 2, is_large=is_large), strict=True)
        assert batches == ([0, 1], [2, 3], [4, 5], [6])
        assert (os.getpid() not in ids) == (is_large and sys.platform == "linux")


def test_the_work_of_a_killed_child_is_done_by_its_parent():
    parent = os.getpid()

    def work(batch):
        if batch[0] == 4 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return batch[0]

    assert list(forking.map_batches(work, range(12), 1, is_large=True)) == list(range(12))


def test_an_error_surfaces_once_and_leaves_no_child(capfd):
    before = multiprocessing.active_children()
    with pytest.raises(ZeroDivisionError):
        list(forking.map_batches(lambda batch: 1 / batch[0], range(-3, 9), 1, is_large=True))
    assert (multiprocessing.active_children(), capfd.readouterr().err) == (before, "")


def test_a_site_and_its_warnings_are_the_same_with_forks(tmp_path, monkeypatch):
    folder = generate(tmp_path / "project", seed=0)
    folder.path(59, environment="damaged").write_text("{")

    def published(out):
        warnings = []
        publish(folder.results, out, repo=folder.repo, warn=warnings.append)
        files = (path for path in out.rglob("*") if path.is_file())
        return warnings, {path.relative_to(out): path.read_bytes() for path in files}

    alone = published(tmp_path / "alone")
    monkeypatch.setattr(columns, "_MANY_BYTES", 0)
    monkeypatch.setattr(findings, "_SERIES_IN_A_BATCH", 5)
    for module in (findings, pages):
        monkeypatch.setattr(module, "_MANY_RESULTS", 0)
    assert len(alone[0]) == 1
    assert published(tmp_path / "forked") == alone
