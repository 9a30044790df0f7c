import platform

import pytest
import torch

from stepwatch import backends
from stepwatch.backends import BACKENDS, Absent, Unknown, base, parse_backend, parse_dtype
from stepwatch.backends.cards import listed_peak_flops_per_s
from stepwatch.backends.torch_backend import Cpu, Cuda, Mps, Torch
from stepwatch.errors import UserError
from stepwatch.workloads import selection
from tests.workloads.support import needs


class QueuedDevice:
    """Work returns at once, and time passes only when the host waits for it."""

    def __init__(self, monkeypatch):
        self.now = self.idle_at = 0.0
        self.waits = 0
        device = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing

            def record(self):
                self.at = device.idle_at

            def elapsed_time(self, later):
                assert device.now >= later.at, "read before the device reached it"
                return (later.at - self.at) * 1000

        monkeypatch.setattr(base, "perf_counter", lambda: self.now)
        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "synchronize", self.synchronize)
        monkeypatch.setattr(torch.mps, "synchronize", self.synchronize)

    def queue(self, seconds):
        self.idle_at += seconds

    def synchronize(self):
        self.now, self.waits = self.idle_at, self.waits + 1


@pytest.mark.parametrize(("kind", "waits"), [(Cuda, 2), (Mps, 4)])
def test_the_clock_waits_for_an_asynchronous_device(monkeypatch, kind, waits):
    device = QueuedDevice(monkeypatch)
    device.queue(100)  # left over from building
    laps = kind().laps()
    for part, seconds in (("forward", 1), ("backward", 2)):
        device.queue(seconds)
        laps.lap(part)
    device.queue(4)
    assert laps.stop() == 7
    assert laps.parts_s == {"forward": 1, "backward": 2}
    assert device.waits == waits


def test_the_clock_evaluates_mlxs_lazy_arrays(monkeypatch):
    backend = needs("mlx")
    import mlx.core as mx

    monkeypatch.setattr(base, "perf_counter", mx.get_active_memory)
    kept = []
    assert backend.seconds(lambda: kept.append(mx.arange(2**18) * 2) or kept) >= 2**20


@pytest.mark.parametrize("name", BACKENDS)
def test_peak_memory_starts_afresh_for_each_measurement(name):
    backend = needs(name)

    def peak(size):
        return backend.peak_memory_bytes(lambda: backend._square_matrix(size, "float32") + 1, [])

    large = peak(1024)
    if isinstance(large, Unknown):
        pytest.skip(large.reason)
    assert large - peak(16) > 3 * 1024**2  # the matrix alone is 4 MiB


def test_measuring_mlxs_memory_leaves_its_limits_for_the_timed_steps():
    backend = needs("mlx")
    import mlx.core as mx

    def limits():
        memory, cache = mx.set_memory_limit(1), mx.set_cache_limit(0)
        mx.set_memory_limit(memory)
        mx.set_cache_limit(cache)
        return memory, cache

    before, during = limits(), []
    backend.peak_memory_bytes(lambda: during.append(limits()), [])
    assert during[0] != before == limits()


def test_float32_on_cuda_is_tf32_only_when_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA A10")
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    for tf32 in (True, False):
        assert Cuda().precision("float32", autocast=True, tf32=tf32).tf32 == tf32
        assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == tf32
        assert torch.backends.cudnn.conv.fp32_precision == ("tf32" if tf32 else "ieee")
        assert torch.backends.mkldnn.conv.fp32_precision == "ieee"
        assert Cuda().peak("float32", tf32) == base.Peak(62.5e12 if tf32 else 31.2e12, False)
    assert Cuda().precision("auto", autocast=True) == base.Precision("float16", True, True)
    with pytest.raises(Absent, match="use float16"):
        Cuda().precision("bfloat16", autocast=True)


@pytest.mark.parametrize(
    "name", ["NVIDIA A10G", "NVIDIA H200 NVL", "NVIDIA L40", "NVIDIA A100-SXM4-40GB MIG 1g.5gb"]
)
def test_a_device_with_a_similar_name_is_not_listed(name):
    assert listed_peak_flops_per_s(name, "bfloat16") is None


def test_the_peak_is_that_of_the_dtype_or_else_is_measured():
    assert listed_peak_flops_per_s("Tesla T4", "float16") == 65e12
    assert listed_peak_flops_per_s("Tesla T4", "bfloat16") is None
    assert Cpu().peak("float32").measured


def test_a_device_that_fails_its_first_operation_is_absent(monkeypatch):
    def fail(self):
        raise RuntimeError("cannot allocate")

    assert backends.probe_backends(("CPU",))[0].versions == {"torch": torch.__version__}
    monkeypatch.setattr(backends, "open_backend", backends.open_backend.__wrapped__)
    monkeypatch.setattr(Cpu, "check", fail)
    (probe,) = backends.probe_backends(("cpu",))
    assert (probe.device, probe.absent) == (
        None,
        "a first operation on cpu failed: cannot allocate",
    )


def test_a_gpu_that_is_present_and_fails_is_an_error_and_never_the_cpu(monkeypatch):
    def fail(self):
        raise RuntimeError("CUDA error: out of memory\nCompile with `TORCH_USE_CUDA_DSA`")

    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(Torch, "check", fail)
    for module in (backends, selection):
        monkeypatch.setattr(module, "open_backend", module.open_backend.__wrapped__)
    with pytest.raises(UserError, match=r"on cuda failed: CUDA error: out of memory\. Look for"):
        selection.open_selected("auto")
    assert "out of memory" in backends.probe_backends(("cuda",))[0].absent


def test_a_repeatable_run_is_strict_where_it_can_be_and_restores_the_setting():
    def strictness():
        enabled = torch.are_deterministic_algorithms_enabled()
        return enabled and not torch.is_deterministic_algorithms_warn_only_enabled()

    def without_such_a_kernel():
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        return strictness()

    assert Cuda().repeatably(strictness) is True
    assert Cuda().repeatably(without_such_a_kernel) is False
    assert not torch.are_deterministic_algorithms_enabled()


def test_names_are_read_as_people_write_them():
    written = ["fp16", " BF16", torch.float32]
    assert list(map(parse_dtype, written)) == ["float16", "bfloat16", "float32"]
    assert parse_backend("CUDA") == "cuda"
    with pytest.raises(UserError, match="cpu, cuda, mps, mlx"):
        parse_backend("tpu")


def segment(pool, device=0):
    return {"device": device, "segment_pool_id": pool, "total_size": 5000, "allocated_size": 200}


@pytest.mark.parametrize(
    ("stats", "segments", "peak"),
    [
        ({"requested_bytes.all.peak": 900}, [segment((0, 0))], 900),
        ({"requested_bytes.all.peak": 900}, [segment((0, 1)), segment((0, 2), device=1)], 5700),
        ({}, None, 1024),
    ],
)
def test_the_peak_on_cuda_is_what_was_asked_for_and_what_graphs_keep(
    monkeypatch, stats, segments, peak
):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "memory_snapshot", lambda: segments)
    QueuedDevice(monkeypatch)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda: stats)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 1024)
    assert Cuda().peak_memory_bytes(lambda: None, []) == peak
