"""GPU work in a comparison, against stand-ins. test_cuda.py tries the same on a real card."""

import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from stepwatch.measure.processes.replies import Prepared
from stepwatch.measure.worker.devices import device_in_use
from stepwatch.measure.worker.operators import operator_costs
from stepwatch.measure.worker.sites import CallSite
from tests.measure.simulated import Program, World

TWO_OF_THREE_CARDS = """
    import torch, types, lib
    now, queued = [0.0], [0.0, 0.0]
    def synchronize(index):
        now[0], queued[index] = now[0] + queued[index], 0.0
    torch.cuda.is_initialized, torch.cuda.device_count = lambda: True, lambda: 3
    torch.cuda.synchronize, torch._C._cuda_hasPrimaryContext = synchronize, lambda index: index < 2
    torch.cuda.get_device_properties = lambda index: types.SimpleNamespace(uuid=index)

    class Queues:
        timer = staticmethod(lambda: now[0])
        params = [0, 1]
        def setup(self, card): queued[card] += 100
        def time_once(self, card): queued[card] += lib.SECONDS
        def time_thrice(self, card): queued[card] += lib.SECONDS
        time_thrice.number = 3
"""


def test_a_plain_benchmark_pays_for_what_it_queues_on_any_card_and_not_for_its_setup(repo):
    repo.commit({"lib.py": "SECONDS = 1", "benchmarks/s.py": TWO_OF_THREE_CARDS})
    repo.write({"lib.py": "SECONDS = 2"})
    done = repo.compare("HEAD", "--no-explain")
    assert [gpu["uuid"] for gpu in done.report["machine"]["used_gpus"]] == ["GPU-0", "GPU-1"]
    rows = done.rows.values()
    assert [(row["base"], row["head"], row["verdict"]) for row in rows] == [(1, 2, "regressed")] * 4


def test_the_card_of_a_scripts_own_process_is_recorded(repo):
    script = """
        import sys, types
        from unittest import mock
        sys.modules["torch"] = torch = mock.MagicMock()
        torch.cuda.device_count.return_value = 2
        torch._C._cuda_hasPrimaryContext = lambda index: index == 1
        torch.cuda.memory_stats = lambda index=0: {"requested_bytes.all.peak": 900 * index}
        torch.cuda.get_device_properties.return_value = types.SimpleNamespace(uuid="its-own")
        while True:
            print("step")
    """
    suite = """
        from stepwatch import Script
        class Loop(Script):
            command, step_line = "train.py", "step"
    """
    repo.commit({"train.py": script, "benchmarks/s.py": suite})
    done = repo.compare("HEAD", "--bench", "peak_memory")
    assert [gpu["uuid"] for gpu in done.report["machine"]["used_gpus"]] == ["GPU-its-own"]
    assert done.rows["s.Loop.track_peak_memory"]["head"] == 900


def test_asking_for_a_cards_name_is_not_using_it(monkeypatch):
    torch = mock.MagicMock()
    torch.cuda.device_count.return_value = 1
    torch._C._cuda_hasPrimaryContext.return_value = False
    torch.backends.mps.is_available.return_value = False
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.delitem(sys.modules, "mlx.core", raising=False)
    assert device_in_use() == "cpu"


def test_a_fork_that_another_library_spoiled_for_cuda_is_spawned(repo):
    suite = """
        import sys
        def track_it():
            if "parent" in sys.argv:
                raise RuntimeError("CUDA error: initialization error")
            return 1
    """
    repo.commit({"benchmarks/s.py": suite})
    assert repo.compare("HEAD", "--launch-method", "fork").verdicts == {"s.track_it": "unchanged"}


def on_host(name, microseconds, parent=None, id=0):
    memory = {"self_cpu_memory_usage": 0, "self_device_memory_usage": 0}
    times = {"self_cpu_time_total": microseconds, "cpu_parent": parent}
    times |= {"time_range": SimpleNamespace(start=id, end=id), "sequence_nr": -1}
    kind = SimpleNamespace(name="CPU")
    return SimpleNamespace(name=name, id=id, device_type=kind, **times, **memory)


def on_gpu(name, microseconds, id, annotation=False):
    return SimpleNamespace(
        name=name,
        id=id,
        device_type=SimpleNamespace(name="CUDA"),
        is_user_annotation=annotation,
        time_range=SimpleNamespace(elapsed_us=lambda: microseconds),
    )


def test_operators_cost_their_kernels_time_and_waits_stand_apart():
    """The events have the shape of a profile from an H100."""
    matmul, item = on_host("aten::mm", 100, id=2), on_host("aten::item", 5)
    scalar = on_host("aten::_local_scalar_dense", 15, item)
    events = [
        *(matmul, on_host("Activity Buffer Request", 2000, matmul, id=2)),
        *(on_host("cudaLaunchKernelExC", 30, matmul, id=1), on_gpu("sm90_xmma_gemm", 350, id=1)),
        *(item, scalar, on_host("cudaMemcpyAsync", 20, scalar, id=3)),
        *(on_gpu("Memcpy DtoH", 2, id=3), on_host("cudaStreamSynchronize", 400, scalar, id=4)),
        *(on_host("cuLaunchKernelEx", 13, id=2), on_gpu("halve", 44, id=2)),
        on_host("cudaGraphLaunch", 33, id=5),
        on_host("Command Buffer Full", 500, id=6),
        on_gpu("void at::native::(anonymous namespace)::fill<4, float>(int)", 47, id=5),
        on_gpu("Optimizer.step#AdamW.step", 900, id=9, annotation=True),
        on_host("cudaDeviceSynchronize", 70, id=6),
    ]
    found = operator_costs(events, lambda time_us: CallSite((("lib.py", int(time_us), "step"),)))
    costs = {name: (cost.calls, cost.seconds * 1e6) for (_, name), cost in found.items()}
    assert {name: site.stack[0][1] for site, name in found}["at::native::fill"] == 5  # its launch
    assert costs == {
        "aten::mm": (1, pytest.approx(350)),
        "aten::item": (1, pytest.approx(20)),
        "halve": (1, pytest.approx(44)),
        "at::native::fill": (1, pytest.approx(47)),
        "waiting for the GPU in aten::item": (1, pytest.approx(420)),
        "waiting for the GPU": (1, pytest.approx(570)),
    }


def test_two_sides_that_would_make_a_mac_swap_take_it_one_at_a_time():
    world = World(big=Program(prepared=Prepared(metal_bytes=2**50)), small=Program())
    results = world.run()
    assert "two do not fit" in results["big"].reason and results["small"].reason is None


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_data_loaders_child_gets_the_working_trees_suite_and_its_sides_code(repo, method):
    suite = """
        import multiprocessing, lib
        def load(): return lib.SIZE * {scale}
        def track_loaded():
            with multiprocessing.get_context("{method}").Pool(1) as children:
                return children.apply(load)
        track_loaded.deterministic = True
    """
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/s.py": suite.format(scale=1, method=method)})
    repo.write({"lib.py": "SIZE = 2", "benchmarks/s.py": suite.format(scale=100, method=method)})
    row = repo.compare("HEAD", "--no-explain").rows["s.track_loaded"]
    assert (row["base"], row["head"]) == (100, 200)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's children")
def test_a_child_is_a_helper_only_while_it_lives():
    code = """
import os, subprocess
from stepwatch.measure.worker.devices import helpers
child = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
print(helpers())
child.stdin.close()
os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
print(helpers())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["1", "0"]
