"""Memory that steps keep for good."""

from types import SimpleNamespace

import pytest
import torch

from stepwatch.workloads import growth
from stepwatch.workloads.reference.generate import Generate
from stepwatch.workloads.reference.train import Train
from tests.workloads.support import measured, needs

KIB = 1024


def keeping(make):
    class Keeps(Train):
        kept = None

        def loss(self, model, batch):
            loss = super().loss(model, batch)
            self.kept = [*(self.kept or ()), make(loss)]
            return loss

    return Keeps


@pytest.mark.parametrize(
    ("make", "kept_bytes"),
    [
        (lambda loss: torch.ones(16 * KIB), 64 * KIB),
        (lambda loss: bytes(64 * KIB), 64 * KIB),
        (lambda loss: [float(n) for n in range(2 * KIB)], 2 * KIB * (24 + 8)),
        (lambda loss: loss.item(), 0),
    ],
)
def test_growth_is_what_each_step_keeps(make, kept_bytes):
    assert measured(keeping(make), "memory_growth") == pytest.approx(kept_bytes, rel=0.1)


def test_a_kept_loss_keeps_its_graph():
    assert measured(keeping(lambda loss: loss), "memory_growth") > 10 * KIB


@pytest.mark.parametrize("backend", ["cpu", "cuda", "mps", "mlx"])
def test_sound_workloads_do_not_grow_and_kept_arrays_do(backend):
    runtime = needs(backend)
    assert measured(Train, "memory_growth", backend=backend) == 0
    assert measured(Generate, "memory_growth", backend=backend) == 0
    leaky = keeping(lambda loss: runtime.to_device(runtime._square_matrix(256, "float32")))
    assert measured(leaky, "memory_growth", backend=backend) == pytest.approx(256 * KIB, rel=0.1)


@pytest.mark.parametrize("leak_bytes", [0, 8 * KIB])
def test_a_heap_that_takes_twenty_steps_to_settle_is_not_growth(leak_bytes):
    settling = iter([24 * KIB, 4 * KIB, 60 * KIB, 9 * KIB] * 5)
    workload = keeping(lambda loss: bytes(leak_bytes + next(settling, 0)))
    assert measured(workload, "memory_growth") == pytest.approx(leak_bytes, rel=0.1)


@pytest.mark.parametrize(
    ("leak_bytes", "step_s", "steps"),
    [(0, 0, 7), (8 * KIB, 0, 25), (8 * KIB, 2, 9), (KIB * KIB, 0, 7)],
)
def test_only_a_small_growth_of_quick_steps_is_followed_for_long(
    monkeypatch, leak_bytes, step_s, steps
):
    kept = []
    monkeypatch.setattr(growth, "time", SimpleNamespace(monotonic=lambda: step_s * len(kept)))
    monkeypatch.setattr(growth, "native_bytes", lambda: sum(kept))
    found = growth.growth_per_step(needs("cpu"), lambda: kept.append(leak_bytes), window=2)
    assert (found, len(kept)) == (leak_bytes, steps)


def test_garbage_in_cycles_is_not_growth():
    def cycle(loss):
        garbage = [bytes(64 * KIB)]
        garbage.append(garbage)

    assert measured(keeping(cycle), "memory_growth") == 0


def test_the_peak_holds_what_earlier_steps_kept():
    leaky = keeping(lambda loss: torch.ones(256 * KIB))
    assert measured(leaky, "peak_memory") >= measured(Train, "peak_memory") + 3 * KIB * KIB


def test_the_seeded_loss_needs_no_second_model():
    class Counts(Train):
        built = 0

        def make_model(self):
            self.built += 1
            return super().make_model()

    workload = Counts(backend="cpu")
    workload.setup()
    assert workload.track_loss() == measured(Train, "loss")
    assert workload.built == 1
