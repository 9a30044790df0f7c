import contextlib
import io
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig, AutoModelForCausalLM

from stepwatch.backends import Absent
from stepwatch.backends.torch_backend import Cpu
from stepwatch.errors import UserError
from stepwatch.workloads import (
    TrainStep,
    Unknown,
    training_flops_per_token,
    transformers_flops_per_token,
)
from stepwatch.workloads.flops import mfu
from stepwatch.workloads.reference.train import Train
from stepwatch_reference import gpt
from tests.workloads.support import measured, needs, ready, work_clock

MODELS = ["gpt", "qwen3"]


def test_the_seeded_loss_learns_and_ignores_how_many_steps_were_timed():
    workload = ready(Train)
    for _ in range(3):
        workload.sample({"step_time"})
    assert workload.sample({"loss"})["loss"] == measured(Train, "loss") < math.log(256) - 1


def test_the_loss_catches_a_dropped_causal_mask_but_not_another_kernel(monkeypatch):
    threshold, sound = Train.track_loss.threshold, measured(Train, "loss")
    with sdpa_kernel(SDPBackend.MATH):
        assert measured(Train, "loss") == pytest.approx(sound, rel=threshold / 10)
    fused = F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda q, k, v, **_: fused(q, k, v))
    assert abs(measured(Train, "loss") / sound - 1) > 3 * threshold


def test_an_extra_forward_pass_shows_in_the_step_and_its_forward_part(monkeypatch):
    class LogsItsLoss(Train):
        def loss(self, model, batch):
            with torch.no_grad():
                self.logged = super().loss(model, batch)
            return super().loss(model, batch)

    with work_clock(monkeypatch):
        sound, slow = (ready(kind).sample({"step_time"}) for kind in (Train, LogsItsLoss))
    assert slow["forward_time"] == 2 * sound["forward_time"]
    assert slow["backward_time"] == sound["backward_time"]
    assert slow["step_time"] / sound["step_time"] == pytest.approx(4 / 3)
    assert sound["tokens_per_s"] == 4 * 64 / sound["step_time"]


def test_a_diverged_model_raises():
    with pytest.raises(FloatingPointError, match="the loss is nan"):
        ready(Train, learning_rate=1e30).sample({"step_time"})


def test_accumulating_two_halves_equals_one_whole_batch(monkeypatch):
    class Halves(Train):
        def make_batch(self, index):
            return [part.chunk(2)[index % 2] for part in super().make_batch(index // 2)]

    whole = measured(Train, "loss", loss_steps=6)
    assert measured(Halves, "loss", loss_steps=6, accumulation_steps=2) == pytest.approx(whole)
    with work_clock(monkeypatch):
        one, three = (ready(Train, accumulation_steps=n).sample({"step_time"}) for n in (1, 3))
    assert three["step_time"] == 3 * one["step_time"]
    assert three["tokens_per_s"] == pytest.approx(one["tokens_per_s"])


@pytest.mark.parametrize("model", MODELS)
def test_gradient_checkpointing_saves_memory_and_keeps_the_loss(model):
    plain, saving = (
        ready(Train, model=model, loss_steps=3, gradient_checkpointing=on).sample(
            {"peak_memory", "loss"}
        )
        for on in (False, True)
    )
    assert saving["peak_memory"] < 0.9 * plain["peak_memory"]
    assert saving["loss"] == pytest.approx(plain["loss"])


@pytest.mark.parametrize(("attention", "fused_calls"), [("eager", 0), ("sdpa", 2)])
def test_the_attention_implementation_takes_effect(monkeypatch, attention, fused_calls):
    workload, calls = ready(Train, model="qwen3", attention=attention), []
    fused = F.scaled_dot_product_attention
    monkeypatch.setattr(
        F, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or fused(*a, **k)
    )
    workload.sample({"step_time"})
    assert len(calls) == fused_calls


def test_peak_memory_repeats_and_counts_the_optimizers_state():
    full = ready(Train).sample({"peak_memory", "parameters"})
    assert measured(Train, "peak_memory") == full["peak_memory"]
    alone = ready(Train, forward_backward_only=True).sample({"peak_memory", "step_time"})
    assert isinstance(alone["optimizer_time"], Unknown)
    moments = 2 * 4 * full["parameters"]
    assert full["peak_memory"] - alone["peak_memory"] == pytest.approx(moments, rel=0.01)


def test_peak_memory_counts_tensors_in_plain_attributes():
    class Keeps(Train):
        def make_model(self):
            model = super().make_model()
            model.masks = {"causal": torch.ones(2**18), "planned": torch.ones(9, device="meta")}
            self.average = [torch.ones(2**18), model.masks["causal"][:5]]
            return model

    assert measured(Keeps, "peak_memory") - measured(Train, "peak_memory") == 2 * 4 * 2**18


@pytest.mark.parametrize("backend", ["cpu", "cuda", "mps", "mlx"])
@pytest.mark.parametrize("autocast", [True, False])
def test_float16_really_is_float16_and_stays_finite(backend, autocast):
    needs(backend)
    tiny = {"batch_size": 1, "sequence_length": 8, "loss_steps": 3}
    workload = ready(Train, backend=backend, dtype="fp16", autocast=autocast, **tiny)
    assert workload.dtype_in_use() == "float16"
    assert math.isfinite(workload.sample({"loss"})["loss"])


def test_a_setting_that_would_do_nothing_is_refused():
    with pytest.raises(UserError, match="--attention does not apply to gpt"):
        ready(Train, attention="eager")


@pytest.mark.parametrize(
    ("weights", "shape", "tokens_per_s", "peak", "published"),
    [
        (540e9, (118, 48, 256, 2048), 238_300, 6144 * 275e12, 0.462),  # PaLM
        (530e9, (105, 128, 160, 2048), 65_430, 2240 * 312e12, 0.302),  # MT-NLG
    ],
)
def test_the_formula_gives_the_published_mfu(weights, shape, tokens_per_s, peak, published):
    flops = training_flops_per_token(weights, *shape)
    assert mfu(tokens_per_s, flops, peak) == pytest.approx(published, abs=0.001)


def test_gpt2s_flops_equal_those_that_torch_counts():
    with torch.device("meta"):
        ours = gpt.GPT(gpt.GPTConfig(50257, 1024, 12, 12, 768, bias=True))
        theirs = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2"))
        with FlopCounterMode(display=False) as counter:
            ours(torch.zeros(1, 1024, dtype=torch.long)).sum().backward()
    assert sum(parameter.numel() for parameter in ours.parameters()) == 124_439_808
    assert ours.flops_per_token(1024) == counter.get_total_flops() / 1024 == 854_438_400
    assert transformers_flops_per_token(theirs, 1024) == 854_438_400


@pytest.mark.parametrize(
    ("shape", "parameters", "flops"),
    [
        ({}, 1_720_574_976, 11_731_992_576),
        ({"width": 1024, "mlp_width": 3072}, 596_049_920, 4_985_192_448),
    ],
)
def test_the_full_qwen3_preset_has_the_published_size(shape, parameters, flops):
    class Unbuilt(Train):
        def build(self):
            self._apply_precision()

    workload = Unbuilt(model="qwen3", preset="full", backend="cpu", **shape)
    workload.setup()
    with torch.device("meta"):
        model = workload.make_model()
    assert (workload.batch_size, workload.sequence_length) == (4, 4096)
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}
    assert workload.runtime.parameter_count(model) == parameters
    assert transformers_flops_per_token(model, 2048) == flops


@pytest.mark.parametrize(
    ("gibibytes", "settings", "skips"),
    [
        (80, {}, True),
        (140, {}, False),
        (80, {"batch_size": 2}, False),
        (80, {"gradient_checkpointing": True}, False),
    ],
)
def test_the_full_qwen3_step_skips_where_it_cannot_fit(monkeypatch, gibibytes, settings, skips):
    monkeypatch.setattr(Cpu, "memory_bytes", lambda self: gibibytes * 2**30)
    monkeypatch.setattr(Train, "_start_afresh", lambda self: None)
    workload = Train(model="qwen3", preset="full", backend="cpu", **settings)
    with pytest.raises(Absent, match="has 80 GiB") if skips else contextlib.nullcontext():
        workload.setup()


def test_only_active_experts_count_as_flops():
    def flops(experts):
        config = AutoConfig.for_model("mixtral", num_local_experts=experts, num_hidden_layers=1)
        with torch.device("meta"):
            return transformers_flops_per_token(AutoModelForCausalLM.from_config(config), 1)

    assert flops(8) - flops(4) == 6 * 4 * 4096  # four more rows in the router, and nothing else


def test_a_model_whose_heads_differ_by_layer_trains_with_unknown_flops(tmp_path):
    tiny = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    tiny |= {"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 4}
    AutoConfig.for_model("gemma4_text", **tiny).save_pretrained(tmp_path)
    workload = ready(Train, model=str(tmp_path / "config.json"), batch_size=1, sequence_length=4)
    assert "head_dim differs by layer" in workload.sample({"mfu"})["mfu"].reason
    assert (workload.width, workload.head_size) == (16, None)


@pytest.mark.parametrize("name", ["cpu", "mps", "mlx"])
def test_where_parts_need_waits_a_timed_step_has_none_inside(monkeypatch, name):
    runtime, waits = needs(name), []
    monkeypatch.setattr(Cpu, "waits_between_parts", True)  # it stands in for MPS
    workload = ready(Train, backend=name, accumulation_steps=2)
    parts = ["forward_time", "backward_time", "optimizer_time"]
    workload._warm_up_for(parts)
    wait = runtime.wait
    monkeypatch.setattr(runtime, "wait", lambda *outputs: (waits.append(1), wait(*outputs)))
    sample = workload.sample({"step_time", *parts})
    assert len(waits) == 2, "before it and after it"
    assert all(0 < sample[part] < sample["step_time"] for part in parts)


@pytest.mark.parametrize("updates", [True, False])
def test_the_one_wait_of_a_step_on_mlx_computes_its_backward_pass(monkeypatch, updates):
    runtime, graphs = needs("mlx"), io.StringIO()
    import mlx.core as mx
    from mlx.utils import tree_flatten

    def wait(*outputs):
        if arrays := [array for _, array in tree_flatten(outputs)]:
            mx.export_to_dot(graphs, *arrays)
        mx.eval(outputs)

    workload = ready(Train, backend="mlx", forward_backward_only=not updates)
    monkeypatch.setattr(runtime, "wait", wait)
    workload.sample({"step_time"})
    assert "Scatter" in graphs.getvalue(), "the embedding's gradient"


class Wide(TrainStep):
    def make_model(self):
        return torch.nn.Sequential(*(torch.nn.Linear(256, 256, bias=False) for _ in range(4)))

    def make_batch(self, index):
        return torch.full((1, 256), random.random() + np.random.rand())

    def loss(self, model, batch):
        return model(batch).square().mean()


def test_batches_from_python_and_numpy_are_seeded_too():
    assert measured(Wide, "loss") == measured(Wide, "loss")


@pytest.mark.parametrize("kept", ["gradients", "state"])
def test_the_peak_has_gradients_and_nested_state_that_outlive_a_step(kept):
    weights_bytes = 4 * 4 * 256**2

    def peak(keeps):
        def step(self, model, optimizer, batch):
            torch.empty(8 * weights_bytes, dtype=torch.uint8)  # the peak, before any new gradient
            (loss := self.loss(model, batch)).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=not (keeps and kept == "gradients"))
            for weight in model.parameters() if keeps and kept == "state" else ():
                optimizer.state[weight].setdefault("factors", [weight.detach().clone()])
            return loss

        return measured(type("Own", (Wide,), {"run_training_step": step}), "peak_memory")

    assert peak(True) - peak(False) == weights_bytes


def test_a_step_that_compiles_nothing_has_no_counts_of_compiling():
    class Bypassing(Wide):
        compile = True

        def loss(self, model, batch):
            return model.get_submodule("0")(batch).sum()

    assert "nothing was compiled" in measured(Bypassing, "graph_breaks").reason


def test_a_complex_buffer_stays_complex_in_sixteen_bits():
    model = torch.nn.Linear(2, 2)
    model.register_buffer("rotations", torch.tensor([1j]))
    placed = Cpu().place(model, "bfloat16")
    assert (placed.weight.dtype, placed.rotations.tolist()) == (torch.bfloat16, [1j])
