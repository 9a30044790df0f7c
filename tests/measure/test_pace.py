"""A sample's size and warm-up where a set-up is repeated for each call, on a simulated pool."""

import pytest

from stepwatch.measure.processes.replies import Prepared
from tests.measure.simulated import Program, World


def cold_at_first(first_s, later_s, ratio):
    def call_s(worker):
        return first_s if worker.calls == 1 else later_s * ratio**worker.is_head

    return call_s


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("set_up_s", "first_s", "later_s"),
    [(0.02, 2e-3, 5e-5), (0.3, 2e-3, 5e-5), (0.9, 1e-3, 5e-5), (0.6, 0.2, 0.01), (2, 30, 0.6)],
)
def test_a_slow_first_call_hides_no_regression(set_up_s, first_s, later_s, apart):
    program = Program(cold_at_first(first_s, later_s, 1.1), set_up_s, redoes_set_up=True)
    result = World(apart, a=program).run(3000)["a"]
    assert result.verdict == "regressed"
    assert (result.base, result.ratio) == (pytest.approx(later_s), pytest.approx(1.1))


@pytest.mark.parametrize("call_s", [5e-5, 3e-3, 0.05])
@pytest.mark.parametrize(("set_up_s", "number"), [(0.3, 0), (0.9, 0), (5, 1)])
def test_a_quick_call_does_not_make_its_set_up_seem_cheap(call_s, set_up_s, number):
    prepared = Prepared(number=number)
    world = World(a=Program(lambda worker: call_s, set_up_s, prepared=prepared, redoes_set_up=True))
    assert world.run(3000)["a"].verdict == "unchanged"
    assert max(worker.calls for worker in world.workers) <= 6


def test_a_long_call_that_is_no_slower_at_first_needs_no_warm_up():
    world = World(a=Program(lambda worker: 2.0, 0.9, redoes_set_up=True))
    world.run(3000)
    assert world.workers[-1].calls == 1


def test_a_periodic_cost_in_the_second_call_does_not_set_the_pace():
    def call_s(worker):
        return 1.0 if worker.calls == 2 else 1e-4

    world = World(a=Program(call_s, 1e-4, redoes_set_up=True))
    world.run()
    assert world.jobs["a"].pace.sample_s == pytest.approx(0.004, rel=0.5)


@pytest.mark.parametrize(("later_s", "keeps"), [(5e-5, True), (1e-6, False)])
def test_cold_caches_do_not_pass_for_a_set_up_that_is_used_up(later_s, keeps):
    waited_for = set()

    def call_s(worker):
        if (worker, worker.began) not in waited_for:  # the other side was set up meanwhile
            waited_for.add((worker, worker.began))
            return 5e-4
        return 5e-5 if worker.calls_since_set_up == 1 else later_s

    world = World(a=Program(call_s, 1.2, redoes_set_up=True))
    assert world.run(300)["a"].base == pytest.approx(5e-5)
    assert world.jobs["a"].pace.keeps_set_up == keeps
