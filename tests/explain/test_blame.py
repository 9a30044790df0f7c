"""Which line is blamed, and what is left out, for profiles that are written down here."""

import pytest

from stepwatch.explain.blame import Blame
from stepwatch.explain.causes import rank_causes
from stepwatch.explain.flame import flame_graph
from stepwatch.explain.overhead import without_overhead
from stepwatch.measure.processes.replies import Profiled, SiteCost
from stepwatch.report.causes import whys
from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict
from tests.explain.profiled import blame_of, write

ENGINE = """\
def run(model, x):
    for _ in range(1):
        x = model(
            x,
            cache=True,
        )
    return x
"""
MODEL = "def forward(x):\n    x = norm(x)\n    return attend(x)\n"
BASE = {"engine.py": ENGINE, "gpt.py": MODEL}


def cost(name, seconds, *frames, calls=1):
    return SiteCost(name, calls, {"seconds": seconds}, tuple((*frame, "f") for frame in frames))


def ranked(blame, base, head, **options):
    causes = rank_causes({"base": [Profiled(base)], "head": [Profiled(head)]}, blame, **options)
    return [(cause.name, cause.line) for cause in causes]


@pytest.mark.parametrize(
    ("file", "old", "new", "blamed"),
    [
        ("engine.py", "model(", "model.slow(", ("engine.py", 3, True)),
        ("engine.py", "True", "False", ("engine.py", 5, True)),
        ("engine.py", "range(1)", "range(2)", ("engine.py", 2, True)),
        ("engine.py", "model(", "model(  # a remark", ("gpt.py", 3, False)),
        ("engine.py", "return x", "return -x", ("gpt.py", 3, False)),
        ("gpt.py", "attend", "attend_slowly", ("gpt.py", 3, True)),
    ],
)
def test_the_innermost_line_of_the_diff_or_else_the_innermost(tmp_path, file, old, new, blamed):
    blame = blame_of(tmp_path, BASE, BASE | {file: BASE[file].replace(old, new)})
    stack = ("engine.py", 3), ("gpt.py", 3)
    sides = {side: [Profiled([cost("mm", s, *stack)])] for side, s in (("base", 1), ("head", 2))}
    (cause,) = rank_causes(sides, blame)
    assert (cause.file, cause.line, cause.changed) == blamed
    assert (cause.base_seconds, cause.head_seconds) == (1, 2)


FED = {
    "settings.py": "BATCH = 4\nSEED = 0\nclass Config:\n    width = 8\n",
    "engine.py": """\
from settings import BATCH, SEED, Config
model = Model(Config())
def step(repeats=1):
    x = get_batch(BATCH, repeats)
    unused = 1
    y = model(x)
    x = None
""",
    "gpt.py": """\
class Model:
    def __init__(self, config):
        self.up = Linear(config.width, bias=False)
        self.name = "small"
    def forward(self, x):
        return self.up(x)
""",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "line"),
    [
        ("settings.py", "BATCH = 4", "BATCH = 8", 1),
        ("settings.py", "width = 8", "width = 16", 4),
        ("engine.py", "repeats=1", "repeats=2", 3),
        ("engine.py", "repeats)", "repeats).double()", 4),
        ("gpt.py", "False", "True", 3),
        ("settings.py", "SEED = 0", "SEED = 1", None),
        ("engine.py", "unused = 1", "unused = 2", None),
        ("engine.py", "x = None", "x = 0", None),
        ("gpt.py", "small", "large", None),
    ],
)
def test_a_changed_line_that_feeds_the_stack_leads_the_report(tmp_path, file, old, new, line):
    head = FED | {file: FED[file].replace(old, new)}
    write(tmp_path / "base", FED), write(tmp_path / "head", head)
    ran = dict.fromkeys(("base", "head"), ("engine.py", "gpt.py"))
    blame = Blame({side: [(tmp_path / side, ".")] for side in ran}, ran)
    stack = ("engine.py", 6), ("gpt.py", 6)
    sides = {side: [Profiled([cost("mm", s, *stack)])] for side, s in (("base", 1), ("head", 2))}
    causes = rank_causes(sides, blame)
    assert [(cause.file, cause.line, cause.changed) for cause in causes] == [("gpt.py", 6, False)]
    shown = whys(Result(name="step", verdict=Verdict.REGRESSED, causes=causes))
    leads = [f"{file}:{line}, changed"] if line else []
    assert [why.heading for why in shown] == [*leads, "gpt.py:6"]


def test_stalls_that_move_between_a_lines_operators_do_not_hide_its_growth(tmp_path):
    def profiles(seconds):
        stalled = [[seconds + 50 * (n == turn) for n in range(5)] for turn in range(10)]
        return [
            Profiled([cost(f"op{n}", took, ("gpt.py", 3)) for n, took in enumerate(each)])
            for each in stalled
        ]

    blame = blame_of(tmp_path, BASE, BASE)
    assert rank_causes({"base": profiles(1), "head": profiles(3)}, blame)[0].line == 3
    assert not rank_causes({"base": profiles(1), "head": profiles(1)}, blame)


def test_a_librarys_model_is_blamed_on_the_changed_line_that_built_it(tmp_path):
    blame = blame_of(tmp_path, BASE, BASE | {"engine.py": ENGINE.replace("True", "False")})
    weights = cost("empty", 0, ("engine.py", 3))
    sides = {side: [Profiled([weights, cost("mm", s)])] for side, s in (("base", 1), ("head", 2))}
    (cause,) = rank_causes(sides, blame)
    assert (cause.file, cause.fed_by.line, cause.fed_by.source) == (None, 5, "cache=False,")


def test_lines_that_shift_move_or_change_their_file_are_no_causes(tmp_path):
    head = "def forward(x):\n    x = slow(x)\n    return attend(x)\ndef new(x):\n    x = norm(x)\n"
    blame = blame_of(tmp_path, BASE, {"loop.py": "\n\n" + "import a\n" + ENGINE, "gpt.py": head})
    base = [cost("norm", 5, ("gpt.py", 2)), cost("add", 5, ("engine.py", 7))]
    after = [cost("norm", 5, ("gpt.py", 5)), cost("add", 5, ("loop.py", 8))]
    assert ranked(blame, base, [*after, cost("slow", 1, ("gpt.py", 2))]) == [("slow", 2)]


def test_a_hunk_must_outweigh_what_it_replaced(tmp_path):
    blame = blame_of(tmp_path, BASE, BASE | {"gpt.py": MODEL.replace("attend", "by_hand")})
    base = [cost("aten::fused", 8, ("gpt.py", 3)), cost("norm", 1, ("gpt.py", 2))]

    def head(attention_s, norm_s):
        return [cost("aten::bmm", attention_s, ("gpt.py", 3)), cost("norm", norm_s, ("gpt.py", 2))]

    assert ranked(blame, base, head(8, 3))[0] == ("norm", 2)
    assert ranked(blame, base, head(10, 1)) == [("aten::bmm", 3), ("aten::fused", None)]


def test_the_diff_leads_and_small_lines_go_once_the_change_is_accounted_for(tmp_path):
    blame = blame_of(tmp_path, BASE, BASE | {"gpt.py": MODEL.replace("norm", "upcast")})
    places = {"cast": ("gpt.py", 2), "mm": ("gpt.py", 3), "luck": ("engine.py", 7)}
    base = [cost(name, 10, place) for name, place in places.items()]
    head = [cost(name, s, places[name]) for name, s in (("cast", 11), ("mm", 20), ("luck", 12))]
    assert ranked(blame, base, head, change=11) == [("cast", 2), ("mm", 3)]
    assert ranked(blame, base, head, change=20) == [("cast", 2), ("mm", 3), ("luck", 7)]


def test_noise_and_crumbs_are_not_causes(tmp_path):
    def side(noisy, real_s, crumb_s):
        steady = [cost("real", real_s, ("gpt.py", 2)), cost("crumb", crumb_s, ("gpt.py", 3))]
        return [Profiled([cost("noisy", s, ("engine.py", 7)), *steady]) for s in noisy]

    sides = {"base": side((1, 5, 9), 1, 0.01), "head": side((2, 7, 8), 2, 0.02)}
    assert [cause.name for cause in rank_causes(sides, blame_of(tmp_path, BASE, BASE))] == ["real"]


@pytest.mark.parametrize(("change_s", "expected"), [(370e-6, []), (1e-6, [("forward", 2)])])
def test_no_line_is_blamed_for_a_change_that_dwarfs_all_that_grew(tmp_path, change_s, expected):
    base, head = ([cost("forward", s, ("gpt.py", 2))] for s in (368e-9, 455e-9))
    assert ranked(blame_of(tmp_path, BASE, BASE), base, head, change=change_s) == expected


@pytest.mark.parametrize(("saved_s", "expected"), [(0, ["aten::neg"]), (20, [])])
def test_a_new_operator_shows_beside_a_noisy_one_unless_that_made_up_for_it(
    tmp_path, saved_s, expected
):
    blame = blame_of(tmp_path, BASE, BASE | {"gpt.py": MODEL.replace("attend", "by_hand")})
    line, noisy = ("gpt.py", 3), (40, 44, 48, 52, 56)
    base = [Profiled([cost("aten::mm", s, line)]) for s in noisy]
    new = cost("aten::neg", 2, line)
    head = [Profiled([cost("aten::mm", s - saved_s, line), new]) for s in noisy]
    assert [cause.name for cause in rank_causes({"base": base, "head": head}, blame)] == expected


def test_only_a_new_wait_is_a_cause_and_it_comes_after_the_work(tmp_path):
    old, new = "waiting for the GPU", "waiting for the GPU in aten::item"
    base = [cost("aten::mm", 1), cost(old, 1)]
    head = [cost("aten::mm", 2, calls=2), cost(old, 50), cost(new, 90, ("gpt.py", 2))]
    assert ranked(blame_of(tmp_path, BASE, BASE), base, head) == [("aten::mm", None), (new, 2)]


@pytest.mark.parametrize(("events", "loop_s"), [(8000, 0.002), (10, 0.010)])
def test_what_exceeds_the_measured_change_is_overhead_if_events_explain_it(events, loop_s):
    matmul = SiteCost("mm", 1, {"seconds": 0.02, "events": 1})
    loop = SiteCost("loop", 1, {"seconds": 0.010, "events": events})
    real = without_overhead(
        {"base": [Profiled([matmul])], "head": [Profiled([matmul, loop])]}, 0.002
    )
    found = [each.amounts["seconds"] for each in real["head"][0].costs]
    assert found == pytest.approx([0.02, loop_s], rel=1e-3)


def test_the_flame_graph_joins_the_sides_line_by_line(tmp_path):
    head = "import a\n" + MODEL.replace("attend(x)", "attend(x, 2)")
    blame = blame_of(tmp_path, BASE, BASE | {"gpt.py": head})
    sides = {
        "base": [Profiled([cost("norm", 1, ("gpt.py", 2)), cost("mm", 2, ("gpt.py", 3))])],
        "head": [Profiled([cost("norm", 1, ("gpt.py", 3)), cost("mm", 6, ("gpt.py", 4))])],
    }
    frames = flame_graph(sides, blame, "seconds", "seconds").frames
    assert [(f.depth, f.name, f.base, f.head, f.changed) for f in frames] == [
        (0, "all", 3, 7, False),
        (1, "gpt.py:3  x = norm(x)", 1, 1, False),
        (2, "norm", 1, 1, False),
        (1, "gpt.py:4  return attend(x, 2)", 2, 6, True),
        (2, "mm", 2, 6, False),
    ]


def test_stalls_are_not_taken_for_the_profilers_own_cost():
    def profile(events, seconds, stalled=None):
        amounts = (
            {"seconds": seconds + 0.003 * (n == stalled), "events": events} for n in range(5)
        )
        return Profiled([SiteCost(f"op{n}", 1, each, ()) for n, each in enumerate(amounts)])

    head = [profile(200, 0.002, turn) for turn in range(5)]
    profiles = {"base": [profile(0, 0.001)] * 5, "head": head}
    assert without_overhead(profiles, 0.0051) == profiles


@pytest.mark.parametrize(("seconds", "place"), [(1.2, None), (2.9, None), (9, 0)])
def test_a_tensor_s_method_displaces_an_operator_only_if_it_is_the_costliest(
    tmp_path, seconds, place
):
    line, method = ("gpt.py", 3), "torch/_tensor.py:Tensor.__iter__"
    amounts = {"aten::unbind": 3, "aten::select": 2, "aten::item": 1, method: seconds}
    head = [cost(name, amount, line) for name, amount in amounts.items()]
    names = [name for name, _ in ranked(blame_of(tmp_path, BASE, BASE), [], head)]
    assert (names.index(method) if method in names else None) == place
    assert len(names) == 3


@pytest.mark.parametrize("change_us", [30, 80, 130, 260, 500, 1500])
def test_an_operator_with_new_calls_stays_however_much_overhead_is_taken_out(tmp_path, change_us):
    """The figures are from real profiles of a loop of `.item()`, with a stall in `unbind`.

    The change looks small beside them if the machine was busier then than during the samples.
    """
    recorded = {  # microseconds, calls and the profiler's events
        "aten::unbind": (252, 1, 1),
        "aten::select": (259, 300, 600),
        "aten::item": (181, 300, 600),
        "torch/_tensor.py:Tensor.__iter__": (51, 1, 9),
        "gpt.py:f.<locals>.<genexpr>": (343, 301, 1503),
    }
    head = [
        SiteCost(name, calls, {"seconds": us / 1e6, "events": events}, (("gpt.py", 3, "f"),))
        for name, (us, calls, events) in recorded.items()
    ]
    profiles = {"base": [Profiled([])], "head": [Profiled(head)]}
    real = without_overhead(profiles, change_us / 1e6)
    causes = rank_causes(real, blame_of(tmp_path, BASE, BASE), change=change_us / 1e6)
    assert {cause.name for cause in causes} == {"aten::unbind", "aten::select", "aten::item"}
