"""A damaged result or record is named, and its commit is measured again."""

import pytest

from tests.record.runs import add, changes, run, stored


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("results/box/{:.8}-*", lambda text: text[:100]),
        ("results-stepwatch/anchors/{:.12}-*", lambda text: ""),
        ("results-stepwatch/anchors/{:.12}-*", lambda t: t.replace('"ratio":1.0', '"ratio":1e300')),
    ],
    ids=["result", "record", "ratio"],
)
def test_damage_to_an_old_commit_is_mended_once(repo, pattern, damage):
    commits = add(repo, 10, 20, 20)
    run(repo)
    (path,) = repo.path.glob(f".asv/{pattern.format(commits[1])}")
    path.write_text(damaged := damage(path.read_text()))

    said = run(repo).stderr
    assert (commits[1][:12] if "1e300" in damaged else path.name) in said
    assert stored(repo) == dict(zip(commits, [10, 20, 20], strict=True))
    assert changes(repo) == [(commits[1], "regression", 2)]
    assert [kept.read_text() for kept in path.parent.glob(f"{path.name}*")].count(damaged) == 1
    assert "] " not in run(repo).stderr


def test_a_damaged_record_of_another_machine_costs_no_measurement(repo):
    (commit,) = add(repo, 10)
    run(repo)
    path = repo.path / f".asv/results-stepwatch/anchors/{commit[:12]}-other.json"
    path.write_text("{")
    said = run(repo).stderr
    assert path.name in said and "again" not in said and path.exists()
