"""What only a real CUDA device can show. `make device-test` runs these, on an idle card."""

import subprocess
import sys

import pytest
import torch

from stepwatch.backends import Absent
from stepwatch.workloads import TrainStep
from stepwatch.workloads.outputs import relative_distance
from stepwatch.workloads.reference.generate import Generate
from stepwatch.workloads.reference.train import Train
from tests.lacking import no_device
from tests.workloads.support import needs, ready

QUEUES_WORK = """
    import torch, lib
    def time_queues(): torch.cuda._sleep(lib.CYCLES)
    class AfterSetup:
        def setup(self): torch.cuda._sleep(lib.CYCLES)
        def time_waits(self): torch.cuda._sleep(10**6); torch.cuda.synchronize()
"""
KERNELS = """
    import functools, torch, triton, triton.language as tl
    SLOW = {slow}

    @triton.jit
    def halve(values, BLOCK: tl.constexpr):
        places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(places, tl.load(places) / 2)

    @functools.cache
    def matrix(): return torch.randn(4096, 4096, device="cuda")

    def step():
        product = matrix() @ matrix()
        if SLOW:
            product[0, 0].item()
            for _ in range(200):
                halve[(product.numel() // 1024,)](product, 1024)
"""
CUSTOM_BACKWARD = """
    import torch
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(context, x): return x * 2
        @staticmethod
        def backward(context, gradient): return gradient * {factor}
"""
ASKS_FOR_THE_NAME = """
    import torch
    print(torch.cuda.get_device_name())
    weight = torch.zeros(2**22, device="{device}", requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    while True:
        weight.sum().backward()
        optimizer.step()
"""
SAYS_ITS_DEVICE = """
from stepwatch.workloads.selection import open_selected
print(open_selected("auto").name)
"""


@pytest.fixture(autouse=True)
def cuda():
    return needs("cuda")


def test_a_plain_benchmark_pays_for_the_work_that_it_queues_and_not_for_its_setups(repo):
    repo.commit({"lib.py": "CYCLES = 10**6", "benchmarks/s.py": QUEUES_WORK})
    repo.write({"lib.py": "CYCLES = 10**7"})
    done = repo.compare("HEAD", "--threshold", "300%", "--no-explain")
    assert done.verdicts["s.time_queues"] == "regressed"
    assert (
        done.rows["s.AfterSetup.time_waits"]["ratio"] < 2
    )  # no pass, as this process has the card


def test_the_cause_is_the_new_kernel_and_the_new_wait_is_shown_apart(repo):
    pytest.importorskip("triton")
    suite = "import lib\ndef time_step(): lib.step()"
    repo.commit({"lib.py": KERNELS.format(slow=False), "benchmarks/s.py": suite})
    repo.write({"lib.py": KERNELS.format(slow=True)})
    causes = repo.compare("HEAD", "--threshold", "50%").rows["s.time_step"]["causes"]
    calls = [(cause["name"], cause["base_calls"], cause["head_calls"]) for cause in causes]
    assert calls[0] == ("halve", 0, 200)
    assert calls[-1] == ("waiting for the GPU in aten::item", 0, 1)


def test_an_edit_to_a_custom_backward_pass_touches_its_benchmark(repo):
    suite = """
        import torch, lib
        def track_gradient():
            x = torch.ones((), device="cuda", requires_grad=True)
            lib.Twice.apply(x).backward()
            return x.grad.item()
        track_gradient.deterministic = True
    """
    repo.commit({"lib.py": CUSTOM_BACKWARD.format(factor=2), "benchmarks/s.py": suite})
    repo.write({"lib.py": CUSTOM_BACKWARD.format(factor=3)})
    assert repo.compare("HEAD", "--affected").verdicts == {"s.track_gradient": "regressed"}


@pytest.mark.parametrize(("device", "least", "most"), [("cuda", 32, 64), ("cpu", 200, 9000)])
def test_a_scripts_peak_is_of_the_device_that_it_trains_on(repo, device, least, most):
    repo.commit({"train.py": ASKS_FOR_THE_NAME.format(device=device)})
    done = repo.compare("HEAD", "--script", "train.py", "--bench", "peak_memory", "--budget", "40s")
    (row,) = done.rows.values()
    assert least <= row["head"] / 2**20 <= most


def test_the_seeded_loss_repeats_exactly_and_leaves_the_step_as_it_was():
    size = {"layers": 2, "width": 256, "batch_size": 2, "sequence_length": 2048}
    workload = ready(Train, backend="cuda", dtype="bfloat16", **size)
    memory = workload._peak_memory()
    assert len({workload._seeded_loss() for _ in range(3)}) == 1
    assert not torch.are_deterministic_algorithms_enabled()
    assert workload._peak_memory() == memory


def test_a_smaller_generation_does_not_inherit_the_cache_of_a_larger_one(cuda):
    torch.empty(2**32, dtype=torch.uint8, device="cuda")
    ready(Generate, backend="cuda")
    assert torch.cuda.memory_reserved() < 2**32


def test_a_model_with_no_deterministic_kernel_still_gives_a_loss():
    class Pooled(TrainStep):
        def make_model(self):
            return torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.AdaptiveAvgPool2d(3))

        def make_batch(self, index):
            return torch.randn(2, 1, 8, 8)

        def loss(self, model, batch):
            return model(batch).square().mean()

    assert ready(Pooled, backend="cuda").sample({"loss"})["loss"] > 0


@pytest.mark.parametrize("tf32", [False, True])
def test_a_convolution_rounds_as_asked_whatever_the_project_turned_on(cuda, monkeypatch, tf32):
    if not torch.cuda.is_tf32_supported():
        no_device("this card has no TF32")
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    cuda.precision("float32", autocast=False, tf32=tf32)
    images, filters = torch.randn(8, 64, 64, 64), torch.randn(64, 64, 3, 3)
    exact = torch.conv2d(images.double(), filters.double())
    error = relative_distance(torch.conv2d(images.cuda(), filters.cuda()).cpu(), exact)
    assert (error > 1e-5) == tf32


def test_a_full_card_is_an_error_and_never_the_cpu(cuda):
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - 2**26, dtype=torch.uint8, device="cuda")
    done = subprocess.run([sys.executable, "-c", SAYS_ITS_DEVICE], capture_output=True, text=True)
    del ballast
    cuda.release()
    assert done.stdout == ""
    assert "a first operation on cuda failed" in done.stderr and "out of memory" in done.stderr


def test_sides_that_do_not_fit_on_the_card_together_take_it_one_at_a_time(repo):
    suite = """
        import torch
        def setup():
            global held
            size = torch.cuda.mem_get_info()[1] * 6 // 10
            held = torch.empty(size, dtype=torch.uint8, device="cuda")
        def track_held(): return held.numel()
    """
    repo.commit({"benchmarks/s.py": suite})
    row = repo.compare("HEAD").rows["s.track_held"]
    assert row["base"] == row["head"] and "one side at a time" in row["reason"]


def test_the_full_qwen3_step_skips_on_a_card_that_is_too_small(cuda):
    if cuda.memory_bytes() > 90 * 2**30:
        no_device("this card may hold it")
    with pytest.raises(Absent, match=r"needs \d+ GiB"):
        Train(model="qwen3", preset="full", backend="cuda").setup()


def test_the_peak_holds_what_a_replayed_graph_uses(cuda):
    def peak(size):
        source, graph = torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            (source.expand(size) + 1).sum()
        return cuda.peak_memory_bytes(graph.replay, [])

    assert peak(2**26) >= 4 * 2**26


def test_a_script_that_replays_its_whole_step_is_measured(repo):
    script = """
        import torch
        weight = torch.ones(2**24, device="cuda", requires_grad=True)
        optimizer, graph = torch.optim.SGD([weight], lr=0), torch.cuda.CUDAGraph()
        def step():
            for _ in range({passes}):
                weight.square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        with torch.cuda.graph(graph):
            step()
        while True:
            graph.replay()
    """
    repo.commit({"train.py": script.format(passes=2)})
    repo.write({"train.py": script.format(passes=8)})
    done = repo.compare("HEAD", "--script", "train.py", "--bench", "step_time", "--no-explain")
    assert list(done.verdicts.values()) == ["regressed"]


def test_another_process_on_the_card_withholds_the_pass(repo):
    torch.ones(1, device="cuda")  # this process is the other one
    repo.commit({"lib.py": "CYCLES = 10**6", "benchmarks/s.py": QUEUES_WORK})
    row = repo.compare("HEAD", "--bench", "time_queues").rows["s.time_queues"]
    assert row["verdict"] == "inconclusive" and "another process" in row["reason"]


def test_sides_that_plan_by_free_memory_each_get_the_whole_card(repo):
    suite = """
        import torch
        def setup():
            global held
            free, total = torch.cuda.mem_get_info()
            size = min(total * 6 // 10, free * 9 // 10)
            held = torch.empty(size, dtype=torch.uint8, device="cuda")
        def track_held(): return held.numel()
    """
    repo.commit({"benchmarks/s.py": suite})
    row = repo.compare("HEAD").rows["s.track_held"]
    assert row["base"] == row["head"] and "not fit on the GPU" in row["reason"]
