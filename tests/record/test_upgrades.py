"""A library is upgraded between two runs."""

import pytest

from tests.record.runs import listed_changes, run

SUITE = """
    import kernels, lib
    def track_cost():
        return lib.COST + (kernels.COST if lib.USES_KERNELS else 0)
"""


@pytest.fixture
def library(tmp_path):
    def install(version, cost):
        folder = tmp_path / f"site-{version}"
        (metadata := folder / f"transformers-{version}.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: transformers\nVersion: {version}\n")
        (folder / "kernels.py").write_text(f"COST = {cost}")
        return {"ASV_PYTHONPATH": str(folder)}

    return install


def add(repo, cost, uses_kernels, note=""):
    return repo.commit({"lib.py": f"COST, USES_KERNELS = {cost}, {uses_kernels}  # {note}"})


def story(repo):
    keys = ("commit", "kind", "causes", "worse_now")
    return [
        (*(each[key] for key in keys), round(each["after"], 6)) for each in listed_changes(repo)
    ]


def test_an_upgrade_that_slows_only_newer_code_is_not_blamed_on_a_commit(repo, library):
    old, new = library("1.0", 5), library("2.0", 25)
    repo.write({"benchmarks/s.py": SUITE})
    add(repo, 10, False)
    run(repo, **old)
    add(repo, 5, True)
    run(repo, **old)
    innocent = add(repo, 5, True, "a comment")
    assert "with transformers 1.0 → 2.0" in run(repo, "--gate", **new).stdout
    assert story(repo) == [(innocent, "environment", ["transformers 1.0 → 2.0"], True, 30)]


@pytest.mark.parametrize("flags", [(), ("--no-anchor",)])
def test_a_benchmark_added_after_an_upgrade_does_not_move_the_upgrade(repo, library, flags):
    old, new = library("1.0", 5), library("2.0", 25)
    suite = SUITE + "    track_cost.deterministic = True\n"
    repo.write({"benchmarks/s.py": suite})
    add(repo, 5, True)
    run(repo, *flags, **old)
    repo.write({"benchmarks/s.py": suite + "    def track_new(): return 1\n"})
    run(repo, *flags, **new)
    innocent = add(repo, 5, True, "a comment")
    run(repo, *flags, "--gate", **new)
    assert story(repo) == [(innocent, "environment", ["transformers 1.0 → 2.0"], True, 30)]
    assert repo.stepwatch("publish").returncode == 0
    assert (repo.path / ".asv/html/machines.html").read_text().count("1.0 → 2.0") == 1
