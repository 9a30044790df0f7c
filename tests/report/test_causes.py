"""How causes, work and the flame graph are shown."""

from stepwatch.report.causes import describe_work, whys
from stepwatch.report.flame import boxes
from stepwatch.results.comparison import Cause, FlameFrame, FlameGraph, Result, Sides
from stepwatch.stats.paired.verdict import Verdict


def result(**fields):
    return Result(name="s.time_step", verdict=Verdict.REGRESSED, **fields)


def test_operators_stand_under_their_line_and_those_that_are_gone_apart():
    line = {"file": "gpt.py", "line": 7, "changed": True, "source": "y = a @ b"}
    causes = (
        Cause("aten::mm", 0, 2, 0, 0.002, module="GPT.head", **line),
        Cause("aten::add", 1, 1, 0.001, 0.002, module="GPT.head", **line),
        Cause("aten::addmm", 1, 0, 0.001, 0, **line),
    )
    grown, gone = whys(result(causes=causes))
    assert (grown.heading, grown.source) == ("gpt.py:7, changed, in GPT.head", "y = a @ b")
    assert grown.items == ("aten::mm  0 → 2 calls, 2 ms", "aten::add  1 ms → 2 ms in 1 call")
    assert (gone.heading, gone.items) == ("", ("aten::addmm  1 → 0 calls, which took 1 ms",))


def test_a_count_is_shown_in_its_results_unit():
    cause = Cause("aten::mm", 1, 1, 0, 0, base_count=10**9, head_count=2 * 10**9)
    (why,) = whys(result(unit="FLOPs", causes=(cause,)))
    assert why.items == ("aten::mm  1 GFLOP → 2 GFLOP in 1 call",)


def test_work_says_what_moved_what_did_not_and_what_has_no_formula():
    work = {"flops": Sides(100, 112), "host_syncs": Sides(1, 1)}
    assert describe_work(result(work=work, uncounted=("my::op",))) == (
        "work: 100 FLOP → 112 FLOP (+12.0%); the same: 1 host sync; no FLOP formula for my::op"
    )


def test_both_flame_graphs_share_a_scale_and_children_lie_inside_their_caller():
    rows = [(0, "all", 2, 4), (1, "old", 1, 0), (1, "f", 1, 4), (2, "new", 0, 3), (2, "same", 1, 1)]
    graph = FlameGraph("seconds", tuple(FlameFrame(*row) for row in rows))
    base, head = ({box.name: box for box in boxes(graph, side)} for side in ("base", "head"))
    assert [(box.left, box.width) for box in base.values()] == [(0, 50), (0, 25), *[(25, 25)] * 2]
    assert (head["same"].left, head["same"].heat) == (75, 0)
    assert base["old"].heat < 0 < head["new"].heat
