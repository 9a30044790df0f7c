import pytest
import torch
from torch import nn

from stepwatch import SimulatedStep, TrainStep, UserError
from stepwatch.backends import Absent
from stepwatch.workloads import CheckFailed
from stepwatch.workloads.reference.simulate import Simulate
from tests.counting.architectures import ARCHITECTURES, both_peaks
from tests.counting.support import counted

H100 = "NVIDIA H100 80GB HBM3"
WEIGHTS = 2 * 32 * 16


class Train(TrainStep):
    vocab_size, batch_size, sequence_length = 32, 2, 8
    thresholds = {"loss": 0.01, "peak_memory": 0.1}

    def make_model(self):
        return nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 32, bias=False))


class Full(SimulatedStep, Train):
    batch_size = 4


def tracked(kind):
    names = (name for name in dir(kind) if name.startswith("track_") and getattr(kind, name))
    return {name.removeprefix("track_") for name in names}


@pytest.mark.parametrize("bases", [(SimulatedStep, Train), (Train, SimulatedStep)])
def test_a_twin_keeps_its_parents_settings_and_none_of_its_timings(bases):
    twin = type("Twin", bases, {"accumulation_steps": 3})
    assert tracked(twin) & tracked(Train) == {"peak_memory"}
    assert {"flops", "bytes_moved", "host_syncs"} <= tracked(twin)
    assert not {"roofline_time", "fits_device"} & tracked(twin)
    assert twin.track_peak_memory.threshold == 0.1
    assert counted(twin)["flops"] == 3 * 6 * (2 * 8) * (16 * 32)
    assert "step_time" in tracked(Train)


@pytest.mark.slow
def test_full_size_flops_are_those_of_the_palm_formula():
    assert counted(Simulate, model="gpt", batch_size=1)["flops"] == 854_438_400 * 1024
    head = 6 * 151_936 * 2048
    layer = (11_731_992_576 - head) / 28  # of Qwen3-1.7B, for each of 2048 tokens
    two_layers = counted(Simulate, model="qwen3", layers=2, batch_size=1, sequence_length=2048)
    assert two_layers["flops"] == (head + 2 * layer) * 2048


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_peak_memory_is_that_of_a_real_step(architecture):
    assert abs(both_peaks(architecture, "cpu").error) < 0.05


def test_the_peak_is_split_by_what_holds_it():
    sample = counted(Full, batch_size=1, sequence_length=1)  # so that the peak is in the update
    assert sample["weight_memory"] == sample["gradient_memory"] == 4 * WEIGHTS
    assert sample["optimizer_memory"] == 2 * 4 * WEIGHTS + 2 * 4  # and a step count for each
    parts = ("weight", "gradient", "optimizer", "activation")
    assert sum(sample[f"{part}_memory"] for part in parts) == sample["peak_memory"]


def test_a_step_that_does_not_fit_fails_that_metric_alone():
    peak = counted(Full)["peak_memory"]
    assert counted(Full, device_memory_bytes=peak)["fits_device"] == 1
    workload = type("Tight", (Full,), {"device_memory_bytes": peak - 1})()
    workload.setup()
    assert workload.track_peak_memory() == peak
    with pytest.raises(CheckFailed, match="the step needs"):
        workload.track_fits_device()


def test_the_roofline_is_bound_by_memory_or_by_arithmetic():
    small = counted(Full, device_name=H100)
    assert small["roofline_time"] == pytest.approx(small["bytes_moved"] / 3.35e12)

    class Wide(Full):
        def make_model(self):
            return nn.Sequential(nn.Embedding(32, 2**15), nn.Linear(2**15, 2**15))

    wide = counted(Wide, device_name=H100, batch_size=64, sequence_length=1024)
    assert wide["roofline_time"] == pytest.approx(wide["flops"] / 67e12, rel=0.02)


def test_a_card_without_tf32_convolves_in_float32():
    class Convolving(Full):
        def make_model(self):
            return nn.Sequential(nn.Embedding(32, 1024), nn.Conv1d(1024, 1024, 9, padding=4))

    found = counted(Convolving, device_name="Tesla T4", batch_size=64, sequence_length=1024)
    assert found["roofline_time"] >= found["flops"] / 8.2e12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device_name": "H100"}, "whole name, such as 'NVIDIA H100 80GB HBM3'"),
        ({"device_name": "Tesla T4", "dtype": "bf16"}, "no bfloat16"),
        ({"world_size": 0}, "world_size must be"),
        ({"world_size": 2, "parallel": "zero"}, 'Use "ddp" or "fsdp"'),
    ],
)
def test_bad_settings_name_the_fix(settings, message):
    with pytest.raises(UserError, match=message):
        counted(Full, **settings)


def test_it_runs_whichever_backends_a_machine_lists_but_not_an_mlx_model(monkeypatch):
    monkeypatch.setenv("STEPWATCH_BACKENDS", "cuda")
    assert counted(Full)["flops"]
    with pytest.raises(Absent):
        counted(Full, backend="mlx")


def test_ddp_reduces_each_gradient_once():
    assert counted(Full)["collective_bytes"] == 0
    assert counted(Full, world_size=512)["collective_bytes"] == 4 * WEIGHTS
    assert not torch.distributed.is_initialized()


@pytest.mark.slow
def test_fsdp_holds_a_share_and_gathers_twice():
    class Layers(Full):
        def make_model(self):
            return nn.Sequential(nn.Embedding(512, 512), nn.Linear(512, 512, bias=False))

    sample = counted(Layers, world_size=512, parallel="fsdp", clip_norm=None)
    assert sample["weight_memory"] == 4 * 2 * 512
    assert sample["collective_bytes"] == 3 * 4 * 2 * 512 * 512
    assert sample["flops"] == counted(Layers)["flops"]


@pytest.mark.slow
def test_a_projects_own_tensor_parallelism_counts_one_ranks_share():
    class Split(Full):
        def make_model(self):
            return nn.Sequential(nn.Embedding(32, 16), nn.Linear(16, 64), nn.Linear(64, 32))

        def parallelize(self, model):
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.tensor import parallel

            plan = {"1": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
            return parallel.parallelize_module(model, init_device_mesh("cuda", (4,)), plan)

        def make_optimizer(self, model):
            return torch.optim.SGD(model.parameters(), foreach=False)

    split = counted(Split, world_size=4, clip_norm=None)
    assert split["flops"] == counted(Split)["flops"] / 4
    assert split["collective_bytes"] == 4 * (4 * 8) * (32 + 16)  # the output, and its gradient


def test_a_twin_is_not_skipped_for_want_of_a_gpu():
    class OnGpus(Train):
        def skip_reason(self):
            return None if self.backend == "cuda" else "too large for a CPU"

    assert counted(type("Twin", (SimulatedStep, OnGpus), {}))["flops"]
