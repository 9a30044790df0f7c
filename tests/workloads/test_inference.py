import dataclasses
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from stepwatch.errors import UserError
from stepwatch.workloads import Inference, Unknown
from tests.workloads.support import measured, needs, ready, work_clock

FINGERPRINTS = {"output", "output_crosscheck"}


class Block(nn.Module):
    """Its branch starts switched off, as in a new ResNet or ViT."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(32, 64), nn.Linear(64, 32)
        self.gate = nn.Parameter(torch.zeros(32))

    def forward(self, x, activation=functional.gelu):
        return x + self.gate * self.down(activation(self.up(x)))


class Net(Inference):
    def make_model(self):
        return Block()

    def make_inputs(self):
        return torch.randn(200, 32)


def predicting(predict):
    return type("Edited", (Net,), {"predict": lambda self, model, inputs: predict(model, inputs)})


def is_flagged(base, head, **settings):
    old, new = (ready(kind, **settings).sample(FINGERPRINTS) for kind in (base, head))
    moved = max(abs(math.log(new[name] / old[name])) for name in FINGERPRINTS)
    return moved >= Net.track_output.threshold


def spelled_out_gelu(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("predict", "flagged"),
    [
        (lambda model, x: model(x, spelled_out_gelu), False),
        (lambda model, x: torch.cat([model(part) for part in x.split(7)]), False),
        (lambda model, x: model(x * 3 / 3).double(), False),
        (lambda model, x: {"logits": model(x), "name": "net", "loss": None}, False),
        (lambda model, x: model(x, functional.silu), True),
        (lambda model, x: model(x) * 1.001, True),
        (lambda model, x: -model(x), True),
        (lambda model, x: model(x).roll(1, 0), True),
        (lambda model, x: model(x).T, True),
        (lambda model, x: model(x).index_fill(0, torch.tensor([199]), 0), True),
    ],
)
def test_other_numbers_are_flagged_and_other_rounding_is_not(predict, flagged, dtype):
    assert is_flagged(Net, predicting(predict), dtype=dtype) == flagged


def test_a_zeroed_gate_would_hide_its_branch():
    edited = predicting(lambda model, x: model(x, functional.silu))
    assert not is_flagged(Net, edited, perturb_constants=False)


@dataclasses.dataclass
class Detection:
    boxes: object
    scores: object


@pytest.mark.parametrize(
    "wrap",
    [
        lambda y, small: (1e6 * y, [{"score": small}]),
        lambda y, small: Detection(y, small.detach().numpy()),
        lambda y, small: (y, small.tolist()),
        lambda y, small: torch.cat([small, torch.tensor([-torch.inf, -1e30])]),
        lambda y, small: torch.fft.fft(small),
    ],
)
def test_every_part_of_an_output_counts_whatever_lies_beside_it(wrap):
    def kind(scale):
        return predicting(lambda model, x: wrap(model(x), scale * 1e-6 * model(x)[0]))

    assert is_flagged(kind(1), kind(1.01))
    assert not is_flagged(kind(1), kind(1 + 1e-7))


def test_outputs_that_cannot_be_watched_say_so_and_keep_their_timings():
    for predict, reason in [(lambda m, x: 0 * m(x), "all zero"), (lambda m, x: "cat", "no number")]:
        sample = ready(predicting(predict)).sample({"latency", "output"})
        assert reason in sample["output"].reason and sample["latency"] > 0
    with pytest.raises(FloatingPointError, match="not finite in float32"):
        ready(predicting(lambda model, x: model(x).log()))


def test_a_fault_in_16_bits_alone_shows_in_the_dtype_error():
    class Half(Net):
        dtype = "bfloat16"

    cancels = predicting(lambda model, x: model(x) + 100 - 100)
    assert measured(Half, "dtype_error") < 0.01
    assert measured(cancels, "dtype_error", dtype="bfloat16") > 0.1
    assert "track_dtype_error" in vars(Half) and not hasattr(Net, "track_dtype_error")


def test_a_model_that_runs_only_in_16_bits_loses_only_its_output():
    only_half = predicting(lambda model, x: model(x.bfloat16()))
    sample = ready(only_half, dtype="bfloat16").sample({"latency", "output"})
    assert "Set `output_dtype`" in str(sample["output"]) and sample["latency"] > 0
    assert measured(only_half, "output", dtype="bfloat16", output_dtype="bfloat16") > 0


@pytest.mark.parametrize(
    "inputs",
    [
        lambda x: x,
        lambda x: (x, functional.relu),
        lambda x: {"x": x.double(), "activation": functional.relu},
    ],
)
def test_a_call_is_timed_with_inputs_of_each_form(monkeypatch, inputs):
    kind = type("Given", (Net,), {"make_inputs": lambda self: inputs(torch.randn(5, 32))})
    with work_clock(monkeypatch):
        sample = ready(kind).sample({"latency"})
    assert sample["latency"] == 5 * 2 * 32 * 64
    assert sample["samples_per_s"] == 5 / sample["latency"]


def test_stock_asv_gets_the_percentiles_of_its_iterations(monkeypatch):
    seconds = iter([0] * 8 + [*range(1, 102)])
    with work_clock(monkeypatch) as clock:
        workload = ready(predicting(lambda m, x: clock.tick(next(seconds) or 1)), iterations=101)
        assert workload.track_p99_latency() == 100


def test_memory_holds_the_weights_the_inputs_and_what_is_kept():
    kept = []
    weights, inputs = 4 * (2 * 32 * 64 + 64 + 2 * 32), 4 * 200 * 32
    assert measured(predicting(lambda m, x: x + 1), "peak_memory") == pytest.approx(
        weights + 2 * inputs, abs=64
    )
    assert measured(predicting(lambda m, x: kept.append(x + 1)), "memory_growth") >= inputs


def test_mlx_computes_its_outputs_and_gives_torchs_fingerprints():
    needs("mlx")
    import mlx.core as mx
    import mlx.nn

    class Dense(Net):
        def make_model(self):
            torch.manual_seed(0)
            layer = nn.Linear(32, 32)
            nn.init.zeros_(layer.bias)
            if self.backend != "mlx":
                return layer
            twin = mlx.nn.Linear(32, 32)
            self.runtime.load_weights(twin, dict(layer.named_parameters()))
            return twin

        def make_inputs(self):
            return torch.linspace(-1, 1, 6400).reshape(200, 32)

        def predict(self, model, inputs):
            return {"hidden": [model(inputs)]}

    on_mlx = ready(Dense, backend="mlx")
    assert on_mlx.sample(FINGERPRINTS) == pytest.approx(ready(Dense).sample(FINGERPRINTS), rel=1e-5)
    before = mx.get_active_memory()
    _, output = on_mlx._timed_step()
    assert mx.get_active_memory() - before >= output["hidden"][0].nbytes
    assert 0 < measured(Dense, "dtype_error", backend="mlx", dtype="bfloat16") < 0.02


def test_both_fingerprints_follow_what_is_said_of_the_first():
    class Loose(Net):
        thresholds = {"output": 0.01}

    class Without(Net):
        track_output = None

    assert Loose.track_output_crosscheck.threshold == 0.01
    assert Without.track_output_crosscheck is None


def test_what_is_not_a_model_or_a_batch_is_named():
    with pytest.raises(UserError, match="returned a str"):
        ready(type("Named", (Net,), {"make_model": lambda self: "resnet"}))
    text = type("Text", (predicting(lambda m, x: 1),), {"make_inputs": lambda self: "a cat"})
    assert isinstance(measured(text, "samples_per_s"), Unknown)


@pytest.mark.parametrize("compiles", [False, True])
def test_outputs_come_from_repeatable_kernels_unless_that_means_another_graph(
    monkeypatch, compiles
):
    workload, asked = ready(Net, compiles_itself=compiles), []
    monkeypatch.setattr(workload.runtime, "repeatably", lambda run: asked.append(run) or run())
    workload.sample({"output"})
    workload.teardown()
    assert bool(asked) != compiles


def test_a_predict_of_the_projects_own_runs_as_it_is():
    careless = predicting(lambda model, x: model(x))
    careful = predicting(torch.no_grad()(lambda model, x: model(x)))
    kinds = (Net, careful, careless)
    ours, same, more = (ready(kind).sample({"peak_memory"})["peak_memory"] for kind in kinds)
    assert ours == same < more
    with pytest.raises(RuntimeError, match="turn gradients off"):
        ready(predicting(lambda model, x: model(x).numpy())).sample(FINGERPRINTS)


@pytest.mark.parametrize(("keeps", "more_bytes"), [(True, 20 * 4096), (False, 0)])
def test_what_calls_keep_late_in_a_window_adds_up(keeps, more_bytes):
    bank, is_late = [], False

    def predict(model, inputs):
        if is_late and keeps:
            bank.append(torch.zeros(1024))
        return model(inputs).detach()

    workload = ready(predicting(predict), backend="cpu")
    early = workload._sample_in_window({"peak_memory"})["peak_memory"]
    is_late = True
    peaks = [workload._sample_in_window({"peak_memory"})["peak_memory"] for _ in range(20)]
    assert peaks[-1] - early == more_bytes
