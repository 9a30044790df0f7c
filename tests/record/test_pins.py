"""A history in which commits pin other versions than those that are installed."""

from importlib.metadata import version

from tests.record.runs import changes, run, stored
from tests.wheels import Wheels

SUITE = """
    import tabulate
    def track_cost(): return getattr(tabulate, "COST", 20)
    track_cost.deterministic = True
"""


def test_the_commit_that_raised_a_pin_is_blamed_whenever_it_is_measured(repo, tmp_path):
    wheels = Wheels(tmp_path / "wheels")
    wheels.add("tabulate", "0.0.1", cost=10)
    first = repo.commit({"benchmarks/s.py": SUITE, "requirements.txt": "tabulate==0.0.1"})
    old = [first, repo.commit(), repo.commit()]
    guilty = repo.commit({"requirements.txt": f"tabulate=={version('tabulate')}"})
    last = repo.commit()
    run(repo, f"{first}^!", **wheels.variables)
    run(repo, **wheels.variables)
    assert stored(repo) == dict.fromkeys(old, 10) | {guilty: 20, last: 20}
    assert changes(repo) == [(guilty, "regression", 2.0)]


def test_a_commit_whose_pins_cannot_be_had_is_stored_as_failed(repo, tmp_path):
    lost = repo.commit({"benchmarks/s.py": SUITE, "requirements.txt": "tabulate==0.0.2"})
    last = repo.commit({"requirements.txt": "tabulate"})
    run(repo, **Wheels(tmp_path / "wheels").variables)
    assert stored(repo) == {lost: None, last: 20}
