import json
import math

import pytest

from stepwatch.config.project import records_dir
from stepwatch.history.anchors import anchored_lines, read_anchor_records
from tests.history.folders import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, commits=6)


def line_of(folder):
    (line,) = anchored_lines(read_anchor_records(folder.results)).values()
    return line


def relative(folder, to=0):
    points = line_of(folder).chain()
    base = points[folder.hashes[to]].value
    return {folder.hashes.index(commit): point.value / base for commit, point in points.items()}


def test_ratios_chain_through_a_moved_anchor_in_either_direction(folder):
    folder.anchor(5, {"a": 1.0}, to=5)
    folder.anchor(3, {"a": 0.5}, to=5)
    folder.anchor(0, {"a": 0.8}, to=3)
    assert relative(folder) == pytest.approx({0: 1, 3: 1.25, 5: 2.5})


def test_repeats_are_pooled_by_their_precision(folder):
    folder.anchor(1, {"a": math.exp(0.1)}, error=0.01)
    folder.anchor(0, {"a": math.exp(-0.2)}, to=1, error=0.02)
    assert relative(folder)[1] == pytest.approx(math.exp(0.12))
    assert line_of(folder).chain()[folder.hashes[1]].log_error == pytest.approx(12_500**-0.5)


def test_two_pairs_that_agree_by_luck_do_not_outweigh_a_repeat(folder):
    folder.anchor(1, {"a": 1.0}, error=0.002, pairs=2)
    folder.anchor(1, {"a": 1.06}, error=0.003, pairs=12)
    assert relative(folder)[1] > 1.05


def test_a_vague_point_is_not_the_one_suspect(folder):
    """Measured on pytorch-image-models, where the fourth commit is the culprit."""
    measured = [
        (0.941, 0.006, 6),
        (0.933, 0.006, 6),
        (0.986, 0.019, 2),
        (0.997, 0.009, 6),
        (1, 0, 6),
    ]
    folder.add("a", [ratio for ratio, *_ in measured])
    for index, (ratio, error, pairs) in enumerate(measured):
        folder.anchor(index, {"a": ratio}, to=4, value=ratio, error=error, pairs=pairs)
    (change,) = folder.changes()
    assert [commit.hash for commit in change.suspects] == folder.hashes[2:4]


def test_the_most_precise_path_wins(folder):
    folder.anchor(2, {"a": 3.0}, error=0.2)
    folder.anchor(1, {"a": 1.1})
    folder.anchor(2, {"a": 1.1}, to=1)
    assert relative(folder)[2] == pytest.approx(1.21)


def test_unconnected_pieces_are_a_break_and_not_a_change(folder):
    folder.add("a", [1.0, 1.0, 1.0, 2.0, 2.0, 2.0])
    for index in range(6):
        folder.anchor(index, {"a": 1.0}, to=index // 3 * 3, value=1.0 + index // 3)
    assert folder.read().series[0].breaks == {3: "new anchor line"}
    assert folder.story() == []


def test_an_exact_ratio_shows_a_step_at_the_second_commit(folder):
    folder.add("a", [1.0, 1.5])
    folder.anchor(0, {"a": 1.0}, error=None)
    folder.anchor(1, {"a": 1.5}, value=1.5, error=0.0)
    assert folder.story() == [("regression", 1)]


def test_a_metric_that_reaches_zero_keeps_its_raw_line(folder):
    folder.add("a", [1.0, 2.0, 0.0])
    folder.anchor(1, {"a": 2.0}, value=2.0)
    assert not folder.read().series[0].is_anchored


def test_every_record_is_a_file_of_its_own_outside_the_results(folder):
    folder.anchor(1, {"a": 1.0})
    folder.anchor(1, {"a": math.nan})
    paths = list((folder.results.parent / "results-stepwatch").rglob("*.json"))
    assert [json.loads(path.read_text())["format"] for path in paths] == [1, 1]
    assert [r.rows[0].ratio for r in read_anchor_records(folder.results)] == [1.0, None]
    assert not list(folder.results.iterdir())


@pytest.mark.parametrize("content", ['{"format": 2}', '{"format": 1}', "{"])
def test_an_unreadable_record_is_skipped_and_named(folder, content):
    folder.anchor(1, {"a": 1.0})
    (records_dir(folder.results) / "anchors/odd.json").write_text(content)
    assert len(read_anchor_records(folder.results, folder.warnings.append)) == 1
    assert "odd.json" in folder.warnings[0]
