"""The recording of one profile, in this process."""

import gc
import runpy
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from stepwatch.measure.worker import recording
from stepwatch.measure.worker.profiling import profile_once
from stepwatch.measure.worker.sites import ProjectFiles
from stepwatch.measure.worker.subjects import WorkloadSubject
from tests.explain.profiled import load, profile, received, request_for, write

MODEL = """
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(8, 8, bias=False)
        def forward(self, x):
            x = self.up(x)
            return x.tanh()

    model = nn.Sequential(Block(), Block())
    optimizer = torch.optim.SGD(model.parameters())
    x = torch.ones(4, 8, requires_grad=True)

    def step():
        loss = model(x).sum()
        loss.backward()

    def checkpointed():
        loss = checkpoint(model, x, use_reentrant=False).sum()
        loss.backward()

    def loop():
        for _ in range(3):
            step()
            optimizer.step()
"""


def calls(found, name):
    """By the lines on the stack."""
    counted = {}
    for cost in (cost for cost in found.costs if cost.name == name and cost.calls):
        lines = tuple(line for _, line, _ in cost.stack)
        counted[lines] = counted.get(lines, 0) + cost.calls
    return counted


@pytest.mark.parametrize("kind", ["time", "count"])
def test_backward_operators_have_the_line_and_module_of_their_forward(tmp_path, kind):
    found = profile(tmp_path, load(tmp_path, MODEL)["step"], kind)
    assert calls(found, "aten::mm") == {(18, 10): 6}
    assert calls(found, "aten::tanh") == calls(found, "aten::tanh_backward") == {(18, 11): 2}
    assert {cost.module for cost in found.costs if cost.name == "aten::mm"} == {"Sequential.*.up"}


@pytest.mark.parametrize("kind", ["time", "count"])
def test_a_checkpoints_second_pass_is_under_the_checkpoint(tmp_path, kind):
    found = profile(tmp_path, load(tmp_path, MODEL)["checkpointed"], kind)
    assert calls(found, "aten::mm") == {(22, 10): 8}


@pytest.mark.parametrize("kind", ["time", "count"])
def test_it_starts_in_one_call_of_a_hook_and_stops_in_the_next(tmp_path, kind):
    project, seen = load(tmp_path, MODEL), []
    before = sys.gettrace(), sys.getprofile(), gc.isenabled()

    def hook(*_):
        if not seen:
            seen.append(recording.start(request_for(tmp_path, kind, timeline=True)))
        elif len(seen) == 1:
            seen.append(seen[0].stop())

    project["optimizer"].register_step_post_hook(hook)
    project["loop"]()
    found = received(seen[1])
    assert calls(found, "aten::mm") == {(27, 18, 10): 6}
    assert calls(found, "aten::add_")[28,] == 2
    assert (sys.gettrace(), sys.getprofile(), gc.isenabled()) == before


def test_a_lines_time_goes_to_what_it_calls_even_past_errors_and_generators(tmp_path):
    source = """
        import copy, time
        def naps():
            for _ in range(2):
                yield time.sleep(0.01)
        def step():
            try:
                {}.pop("absent")
            except KeyError:
                list(naps())
            copy.deepcopy([[1]] * 3)
    """
    found = profile(tmp_path, load(tmp_path, source)["step"])
    assert calls(found, "dict.pop") == {(7,): 1}
    assert calls(found, "time.sleep") == {(9, 4): 2}
    assert calls(found, "copy.py:deepcopy") == {(10,): 1}
    (nap,) = (cost for cost in found.costs if cost.name == "time.sleep")
    assert nap.amounts["seconds"] >= 0.0199


def test_memory_is_what_the_call_holds_at_its_peak_or_keeps(tmp_path):
    source = """
        import torch
        old, log = torch.ones(10_000), []
        def step():
            old.mul_(2).view(-1)
            for _ in range(5):
                torch.ones(100)
            held = torch.ones(1000)
            log.append(held[:10].clone())
    """
    found = profile(tmp_path, load(tmp_path, source)["step"], "count")

    def sizes(column):
        return {c.stack[-1][1]: c.amounts[column] for c in found.costs if c.amounts.get(column)}

    assert (sizes("peak_memory"), sizes("memory_growth")) == ({7: 4000, 8: 40}, {8: 40})


def test_inference_mode_hides_no_flops(tmp_path):
    layer = torch.nn.Linear(8, 2)
    found = profile(tmp_path, torch.inference_mode()(lambda: layer(torch.ones(4, 8))), "count")
    assert sum(cost.amounts.get("flops", 0) for cost in found.costs) == 2 * 4 * 8 * 2
    assert not found.uncounted


def test_generated_code_is_never_named_by_its_hash(tmp_path):
    name = "cskynmxopjwr2lvojkywm3q5zr6c4d7tbhxy2aefgm3npq6suvwz.py"
    call = runpy.run_path(str(write(tmp_path, {name: "def call(): pass"}) / name))["call"]
    step = load(tmp_path, "def step(call): call()")["step"]
    found = profile(tmp_path, lambda: step(call), timeline=True)
    assert calls(found, "compiled code") == {(1,): 1}
    assert name[:20] not in repr(found)


def test_a_built_projects_file_is_known_by_its_source(tmp_path):
    checkout = write(tmp_path / "src", {"same.py": "1", "other.py": "2"})
    site = write(tmp_path / "site-packages", {"same.py": "1", "other.py": "30"})
    files = ProjectFiles({"roots": [(tmp_path, ".")], "sources": [checkout]})
    assert (files[str(site / "same.py")], files[str(site / "other.py")]) == ("src/same.py", "")


def test_a_workload_may_supply_its_own_profile_and_a_period_is_averaged(tmp_path):
    class Remote:
        times = iter([1.0, 3.0])

        def _record_profile(self, request, recording):
            return {"costs": [recording.cost(None, "far", 1, {"seconds": next(self.times)})]}

    subject = WorkloadSubject(SimpleNamespace(func=Remote()._record_profile))
    (cost,) = received(profile_once(subject, request_for(tmp_path, calls=2))).costs
    assert (cost.name, cost.calls, cost.amounts) == ("far", 1, {"seconds": 2.0})


def test_python_inside_an_operator_is_not_counted_twice(tmp_path):
    source = """
        import time, torch
        x = torch.ones(2, requires_grad=True)
        def step():
            y = x.tanh()
            y.register_hook(lambda gradient: time.sleep(0.2))
            y.sum().backward()
    """
    step, times = load(tmp_path, source)["step"], []
    found = profile(
        tmp_path, lambda: (times.append(time.time()), step(), times.append(time.time()))
    )
    seconds = [(cost.name, cost.amounts["seconds"]) for cost in found.costs if cost.stack]
    assert dict(seconds)["time.sleep"] > 0.19
    assert sum(each for _, each in seconds) < times[1] - times[0] + 0.01


@pytest.mark.slow
def test_compiled_code_is_neither_compiled_again_nor_left_uncounted(tmp_path):
    project, graphs = load(tmp_path, MODEL), []
    model = torch.compile(project["model"], backend=lambda graph, _: graphs.append(graph) or graph)
    model(project["x"])
    assert calls(profile(tmp_path, lambda: model(project["x"])), "aten::mm")
    assert calls(profile(tmp_path, lambda: model(project["x"]), "count"), "aten::mm") == {(10,): 2}
    model(project["x"])
    assert len(graphs) == 1


def test_a_timed_profile_leaves_none_of_its_events_behind(tmp_path):
    def events():
        kind = torch.autograd.profiler_util.FunctionEvent
        return sum(type(each) is kind for each in gc.get_objects())

    loop = load(tmp_path, MODEL)["loop"]
    gc.collect()
    before = events()
    assert profile(tmp_path, loop).costs
    assert events() == before
