"""A `TrainStep` that hands its work to the user's code."""

import pytest
import torch

from stepwatch.backends.torch_backend import Cuda
from stepwatch.errors import UserError
from stepwatch.workloads import SimulatedStep, TrainStep
from tests.workloads.support import measured, needs, ready, work_clock


class Regression(TrainStep):
    clip_norm, loss_steps = None, 6

    def make_model(self):
        return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 1))

    def make_batch(self, index):
        return torch.randn(self.batch_size, 8)

    def loss(self, model, batch):
        return model(batch).square().mean()

    def make_optimizer(self, model):
        return torch.optim.Adam(model.parameters(), 0.01)


class TwoOptimizers(Regression):
    def make_optimizer(self, model):
        return [torch.optim.Adam(layer.parameters(), 0.01) for layer in model]


class OwnStep(TwoOptimizers):
    passes = 1

    def loss(self, model, batch):
        raise AssertionError("the user's step does not need it")

    def run_training_step(self, model, optimizer, batch):
        for _ in range(self.passes):
            loss = model(batch).square().mean()
        loss.backward()
        for each in optimizer:
            each.step()
            each.zero_grad()
        return loss


def offered(kind):
    return {
        name[6:] for name in dir(kind) if name[:6] == "track_" and callable(getattr(kind, name))
    }


@pytest.mark.parametrize("kind", [TwoOptimizers, OwnStep])
def test_several_optimizers_train_and_hold_as_one_does(kind):
    ours, theirs = (ready(each).sample({"loss", "peak_memory"}) for each in (Regression, kind))
    assert theirs["loss"] == pytest.approx(ours["loss"])
    assert theirs["peak_memory"] == pytest.approx(ours["peak_memory"], rel=0.05)


def test_the_users_step_is_what_is_timed(monkeypatch):
    with work_clock(monkeypatch):
        one, two = (measured(OwnStep, "step_time", passes=n) for n in (1, 2))
    assert two - one == 4 * (8 * 16 + 16)
    assert "forward_time" in offered(Regression) - offered(OwnStep)
    assert ready(OwnStep).dtype_in_use() == "float32"


def test_a_simulated_step_counts_the_users_step():
    class Counted(SimulatedStep, OwnStep):
        pass

    one, two = (measured(Counted, "flops", passes=n) for n in (1, 2))
    assert two - one == 2 * 4 * (8 * 16 + 16)


def test_accumulation_hands_over_a_list_and_a_missing_loss_is_refused():
    class Forgets(Regression):
        def run_training_step(self, model, optimizer, batch):
            assert [each.shape for each in batch] == [(4, 8)] * 3

    with pytest.raises(UserError, match="must return the loss as one number, not None"):
        ready(Forgets, accumulation_steps=3)


def test_the_users_mlx_step_is_evaluated_before_the_clock_stops(monkeypatch):
    runtime = needs("mlx")
    import mlx.core as mx
    from mlx import nn, optimizers

    class Lazy(TrainStep):
        loss_steps = 40

        def make_model(self):
            self.network = nn.Linear(8, 1)
            return self.network

        def make_batch(self, index):
            return mx.ones((4, 8))

        def make_optimizer(self, model):
            return optimizers.SGD(0.02)

        def run_training_step(self, model, optimizer, batch):
            loss, gradients = nn.value_and_grad(model, lambda: model(batch).square().mean())()
            optimizer.update(model, gradients)
            return loss

    workload, waited_for = ready(Lazy, backend="mlx"), []
    assert workload.sample({"loss"})["loss"] < 1e-6
    monkeypatch.setattr(runtime, "wait", lambda *outputs: waited_for.extend(outputs))
    workload.sample({"step_time"})
    assert waited_for[1][0]["weight"] is workload.network.weight


def test_samples_are_counted_in_place_of_tokens(monkeypatch):
    class Images(Regression):
        throughput_unit = "samples"

        def flops_per_sample(self, model):
            return 1000

    class Text(Images):
        throughput_unit = "tokens"

    assert offered(Images) - offered(Text) == {"samples_per_s", "mfu"}
    assert offered(Text) - offered(Images) == {"tokens_per_s"}
    workload = ready(Images, accumulation_steps=2)
    sample = workload.sample({"samples_per_s", "mfu"})
    assert sample["samples_per_s"] == 8 / sample["step_time"]
    assert sample["mfu"] == pytest.approx(
        1000 * sample["samples_per_s"] / workload.peak().flops_per_s
    )
    with pytest.raises(UserError, match='Use "tokens" or "samples"'):
        ready(Images, throughput_unit="images")


@pytest.mark.parametrize(("settings", "kept"), [({}, "high"), ({"tf32": False}, "highest")])
def test_the_projects_tf32_stands_unless_the_suite_forces_it(monkeypatch, settings, kept):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: True)
    torch.set_float32_matmul_precision("high")  # as many a model's module does on import
    try:
        ready(Regression, **settings)
        assert torch.get_float32_matmul_precision() == kept
        assert Cuda().precision("float32", False, None).tf32 == (kept == "high")
    finally:
        torch.set_float32_matmul_precision("highest")
