import pytest

from stepwatch.errors import UserError
from stepwatch.workloads import CheckFailed, GuardCost
from stepwatch.workloads.reference.guards import ShardLayout
from stepwatch_reference import shard_guard
from tests.workloads.support import ready, work_clock


@pytest.fixture
def clock(monkeypatch):
    with work_clock(monkeypatch) as clock:
        yield clock


def toy(clock, **members):
    class Toy(GuardCost):
        def build(self):
            pass

        def step(self, guard):
            guard(5)
            clock.tick(90)
            guard(5)

        def guard(self, cost):
            clock.tick(cost)

    return type("Toy", (Toy,), members)


def test_overhead_is_the_guards_share_of_the_whole_step(clock):
    kind = toy(clock, cached_guard=lambda self, cost: clock.tick(cost / 10))
    assert ready(kind).sample({"bare_step_time"}) == {
        "bare_step_time": 90,
        "guarded_step_time": 100,
        "cached_step_time": 91,
        "guard_time": 5,
        "cached_guard_time": 0.5,
        "step_overhead": 10 / 100,
        "cached_step_overhead": 1 / 91,
        "reduction": 10,
    }
    assert ready(kind, minimum_reduction=10)
    with pytest.raises(CheckFailed, match=r"10\.0 times cheaper, below the floor of 11"):
        ready(kind, minimum_reduction=11)


def test_one_interruption_does_not_break_the_floor(clock):
    delays = iter([0] * 30 + [1000])
    kind = toy(clock, cached_guard=lambda self, cost: clock.tick(0.5 + next(delays, 0)))
    assert ready(kind, minimum_reduction=10)
    assert next(delays, "used") == "used"


def test_without_a_cached_form_there_are_no_metrics_for_one(clock):
    assert hasattr(toy(clock), "track_step_overhead")
    assert not hasattr(toy(clock), "track_reduction")


def test_a_step_that_never_calls_its_guard_is_refused(clock):
    with pytest.raises(UserError, match="must call the `guard`"):
        ready(toy(clock, step=lambda self, guard: None))


def test_a_guard_that_stops_caching_fails_the_floor(clock, monkeypatch):
    def costing(owner, name, seconds):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: clock.tick(seconds) or real(*given))

    members, parameters = 128, 2  # a second for each record that is looked at
    costing(shard_guard, "walk", members * parameters)
    costing(shard_guard, "digest_of", members * parameters)
    costing(shard_guard.CachedShardGuard, "_identity_tokens", parameters)
    settings = {"members": members, "parameters": parameters, "cached_guard_calls": 2}
    assert ready(ShardLayout, **settings).sample({"reduction"})["reduction"] == 9 * members / 7
    monkeypatch.setattr(shard_guard.CachedShardGuard, "digest", shard_guard.ShardGuard.digest)
    with pytest.raises(CheckFailed, match="below the floor of 100"):
        ready(ShardLayout, **settings)
