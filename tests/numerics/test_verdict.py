"""The float64 verdict on real models, with both sides in this process."""

import math
import random
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from stepwatch.config.settings import read_settings
from stepwatch.numerics.phases import divergence
from stepwatch.numerics.records import Trace, TracePlan
from stepwatch.numerics.verdict import NumericsCheck, RerunFailed, Runs
from stepwatch.workloads import DtypeParity, Generation, Inference, TrainStep
from stepwatch.workloads.reference.generate import Generate
from tests.workloads.support import measured, needs, ready


class Attention(nn.Module):
    def __init__(self, layout="fused", eps=1e-5, std=None, drop=0.1, narrow=False, bias=True):
        super().__init__()
        self.layout, self.narrow, self.drop = layout, narrow, drop
        self.embed = nn.Embedding(16, 16)
        self.norm = nn.LayerNorm(16, eps)
        if layout == "split":
            self.k, self.v, self.q = (nn.Linear(16, 16) for _ in range(3))
        else:
            setattr(self, layout, nn.Linear(16, 48))
        self.out = nn.Linear(16, 16, bias=bias)
        if std:
            nn.init.normal_(self.embed.weight, std=std)

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        x = x.bfloat16().float() if self.narrow else x
        if self.layout == "split":
            v, k, q = self.v(x), self.k(x), self.q(x)
            return self.out(F.dropout((q @ k.mT / 4).softmax(-1), self.drop, self.training) @ v)
        projected = getattr(self, self.layout)(x)
        if self.layout == "interleaved":
            projected = projected.unflatten(-1, (16, 3)).mT.flatten(-2)
        drop = self.drop * self.training
        return self.out(F.scaled_dot_product_attention(*projected.chunk(3, -1), dropout_p=drop))


class Converting(Attention):
    def _load_from_state_dict(self, state, *arguments):
        for name in ("weight", "bias"):
            rows = state.pop(f"fused.{name}").unflatten(0, (3, 16))
            state[f"interleaved.{name}"] = rows.transpose(0, 1).flatten(0, 1)
        super()._load_from_state_dict(state, *arguments)


def training(make=Attention, members=None, **options):
    settings = {"vocab_size": 16, "sequence_length": 8, "make_model": lambda self: make(**options)}
    return type("Train", (TrainStep,), settings | (members or {}))


def inference(make):
    inputs = {
        "make_inputs": lambda self: torch.randn(2, 3, 6, 6),
        "make_model": lambda self: make(),
    }
    return type("Serve", (Inference,), inputs)


@pytest.fixture
def compare(tmp_path):
    def compare(*kinds, steps=4, arithmetic="float64", backend="cpu"):
        sides = [ready(kind, backend=backend) for kind in kinds]

        def run(*plans):
            return [plan and side._trace(plan) for side, plan in zip(sides, plans, strict=True)]

        plan = TracePlan(arithmetic, steps)
        first = Runs(plan, plan, *run(plan, plan))
        assert not (first.base.error or first.head.error)
        compare.check, compare.run = NumericsCheck(run, 1e-6, str(tmp_path / "weights")), run
        compare.first = first
        return compare.check.verdict(first, "it was told to" * (arithmetic == "own"))

    return compare


def optimizing(**options):
    return {"make_optimizer": lambda self, model: torch.optim.AdamW(model.parameters(), **options)}


@pytest.mark.parametrize(
    "head",
    [
        training(),
        training(layout="renamed"),
        training(layout="split"),
        training(Converting, layout="interleaved"),
        training(members={"dtype": "bfloat16"}),
        training(members={"dtype": "float16"}),
        training(members={"seed": 0, "compile": True}),
    ],
)
def test_what_only_rounds_differently_is_the_same(compare, head):
    members = {"_compiles": lambda self: False, "warm_up": lambda self: None}
    verdict = compare(training(), type("Head", (head,), members))
    assert (verdict.parting, verdict.steps, verdict.wanders) == (None, 4, False)


@pytest.mark.parametrize(
    ("base", "head", "phase", "module"),
    [
        ({}, {"eps": 1e-4}, "forward", "norm"),
        ({}, {"eps": 1e-4, "layout": "split"}, "forward", "norm"),
        ({}, {"drop": 0.2}, "forward", ""),
        ({"members": optimizing()}, {"members": optimizing(eps=1e-7)}, "update", None),
        ({"members": optimizing()}, {"members": optimizing(betas=(0.9, 0.99))}, "update", None),
        ({}, {"members": {"sequence_length": 9}}, "data", ""),
    ],
)
def test_a_small_bug_is_found_with_its_phase_and_module(compare, base, head, phase, module):
    verdict = compare(training(**base), training(**head))
    step = verdict.parting.step
    detailed = verdict.runs.again(compare.run, steps=step, detailed_step=step)
    found = divergence(detailed.alignment, 1e-6)
    assert found.phase == phase
    assert module in (found.module, None)


@pytest.mark.parametrize("head", [{"std": 1.02}, {"std": 2, "layout": "split"}])
def test_another_initialisation_is_no_match(compare, head):
    verdict = compare(training(std=1), training(**head))
    assert (verdict.parting.step, verdict.parting.distance) == (0, None)
    assert verdict.remarks == ["the initialisation of embed.weight changed"]


def test_another_architecture_names_its_parameters(compare):
    (remark,) = compare(training(), training(bias=False)).remarks
    assert remark == "the architecture changed, so these weights cannot be matched: out.bias"


def test_a_layout_that_cannot_be_matched_says_so(compare):
    assert "another layout" in compare(training(), training(layout="interleaved")).remarks[0]


def test_a_mask_of_infinities_hides_nothing(compare):
    class Masked(Attention):
        def __init__(self, **options):
            super().__init__(**options)
            self.register_buffer("mask", torch.full((8, 8), -math.inf).triu(1))

    assert compare(training(Masked), training(Masked)).steps == 4
    assert compare(training(Masked), training(Masked, eps=1e-4)).parting.step == 1


@pytest.mark.parametrize(("rate", "parts"), [(1e-3, False), (2e-3, True)])
def test_an_optimizer_that_takes_the_sign_of_rounding_is_still_judged(compare, rate, parts):
    def signing(rate):  # the keys' bias has no gradient but rounding
        return {"make_optimizer": lambda self, model: torch.optim.Rprop(model.parameters(), rate)}

    verdict = compare(
        training(members=signing(1e-3)), training(members=signing(rate), layout="split")
    )
    assert (bool(verdict.parting), verdict.steps > 0) == (parts, True)


def test_a_difference_that_cannot_be_confirmed_is_no_pass(compare):
    compare(training(), training(eps=1e-4))
    check = NumericsCheck(lambda *plans: [Trace(error="timed out")] * 2, 1e-6, "")
    with pytest.raises(RerunFailed, match="timed out"):
        check.verdict(compare.first)


def test_a_rule_for_a_whole_class_leaves_the_float64_limit_alone():
    attributes = vars(training().track_float64_update)
    for match, threshold in (("Train", 1e-6), ("Train.*float64", 0.1)):
        settings = read_settings({"rules": [{"match": match, "threshold": "10%"}]})
        assert settings.rule_for("Train.track_float64_update", attributes).threshold == threshold


def test_chaos_is_not_taken_for_a_change(compare):
    hot = {"learning_rate": 1.0, "clip_norm": None}
    verdict = compare(training(members=hot), training(members=hot, layout="split"), steps=40)
    assert verdict.parting is None
    assert 10 < verdict.steps < 40


@pytest.mark.parametrize(("rate", "parts"), [(1e-3, False), (2e-2, True)])
def test_what_wanders_is_held_against_its_own_spread(compare, rate, parts):
    def make_batch(self, index):
        rng = random.SystemRandom()
        return torch.tensor([[[rng.randrange(16) for _ in range(8)]] * 4] * 2).unbind()

    base, head = ({"make_batch": make_batch, "learning_rate": each} for each in (1e-3, rate))
    verdict = compare(training(members=base), training(members=head), steps=8)
    assert (bool(verdict.parting), verdict.wanders) == (parts, True)
    assert "base differs from itself" in verdict.remarks[1]


@pytest.mark.parametrize(("head", "parts"), [({"layout": "split"}, False), ({"eps": 1e-2}, True)])
def test_without_float64_the_tolerance_is_what_rounding_does(compare, head, parts):
    verdict = compare(training(), training(**head), arithmetic="own")
    assert (bool(verdict.parting), verdict.wanders) == (parts, False)
    assert "its own dtypes" in verdict.remarks[1]


@pytest.mark.parametrize(
    ("base", "head", "is_lost"),
    [
        ({}, {"layout": "split"}, False),
        ({}, {"narrow": True}, True),
        (
            {"members": {"dtype": "bfloat16"}},
            {"members": {"dtype": "bfloat16", "autocast": False}},
            True,
        ),
    ],
)
def test_a_loss_of_precision_shows_in_the_rounding_error(compare, base, head, is_lost):
    assert compare(training(**base), training(**head)).parting is None
    own = compare.run(*[TracePlan("own", 1)] * 2)
    found = compare.check.rounding(own, compare.first, is_same=True)
    assert (found.head > 4 * found.base + 1e-5) == is_lost


def conv_and_norm(fold=None, bias=False):
    conv, norm = nn.Conv2d(3, 4, 3, bias=bias).eval(), nn.BatchNorm2d(4).eval()
    if bias:
        nn.init.zeros_(conv.bias)
    if fold == "without its mean":
        norm.running_mean.zero_()
    return nn.Sequential(*([nn.utils.fuse_conv_bn_eval(conv, norm)] if fold else [conv, norm]))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(("fold", "parts"), [("whole", False), ("without its mean", True)])
def test_a_norm_may_be_folded_but_only_rightly(compare, fold, parts, bias):
    base, head = (inference(lambda f=each: conv_and_norm(f, bias)) for each in (None, fold))
    assert bool(compare(base, head).parting) == parts


def test_a_zeroed_parameter_that_is_dropped_shows(compare):
    base, head = (inference(lambda b=bias: conv_and_norm(bias=b)) for bias in (True, False))
    assert "architecture changed" in compare(base, head).remarks[0]


@pytest.mark.parametrize("backend", ["cpu", "mlx"])
def test_generation_is_followed_through_its_cache(compare, backend):
    needs(backend)

    class Forgetful(Generate):
        def forward(self, model, tokens, cache):
            return Generation.forward(self, model, tokens, None)

    assert compare(Generate, Generate, backend=backend).parting is None
    assert compare(Generate, Forgetful, backend=backend).parting.step == 2


def test_the_plain_values_repeat_and_leave_the_workload_as_it_was():
    names = {"float64_update", "rounding_error", "loss"}
    first, renamed, other = (
        ready(training(**options)).sample(names)
        for options in ({}, {"layout": "renamed"}, {"eps": 1e-3})
    )
    assert renamed["float64_update"] == pytest.approx(first["float64_update"], rel=1e-10)
    assert abs(math.log(other["float64_update"] / first["float64_update"])) > 1e-6
    assert 1e-8 < first["rounding_error"] < 1e-5
    assert first["loss"] == measured(training(), "loss")
    assert torch.get_default_dtype() == torch.float32


def test_code_that_refuses_float64_has_no_plain_value():
    class Picky(Attention):
        def forward(self, tokens):
            assert self.out.weight.dtype == torch.float32, "this kernel needs float32"
            return super().forward(tokens)

    assert "this kernel needs float32" in measured(training(Picky), "float64_update").reason


def test_parity_names_the_first_layer_that_goes_wrong():
    class Overflowing(nn.Module):
        def forward(self, x):
            return (x.square() * 1e6).sqrt() / 1e3

    class Parity(DtypeParity):
        vocab_size, sequence_length = 16, 8

        def make_model(self):
            layers = (nn.Embedding(16, 8), nn.Linear(8, 8), Overflowing(), nn.Linear(8, 16))
            return nn.Sequential(*layers)

    problem = ready(Parity, dtype="float16").problem()
    assert problem.endswith("the first layer that goes wrong is 2 (Overflowing)")


class WithTarget(Attention):
    def __init__(self, copies):
        super().__init__()
        self.target = nn.Linear(16, 16).requires_grad_(False)
        if copies:
            self.target.load_state_dict(self.out.state_dict())

    def forward(self, tokens):
        return super().forward(tokens) - self.target(self.embed(tokens))


@pytest.mark.parametrize("base_copies", [True, False])
def test_weights_that_only_one_side_copies_are_another_initialisation(compare, base_copies):
    sides = (training(WithTarget, copies=each) for each in (base_copies, not base_copies))
    assert "target.weight" in compare(*sides).parting.tensors


def test_a_constant_that_is_averaged_with_itself_has_not_moved(compare):
    class Averaging(Attention):
        def __init__(self, average):
            super().__init__()
            self.average = average
            self.register_buffer("betas", torch.linspace(0.1, 1, 999))

        def forward(self, tokens):
            self.betas.copy_(self.average(self.betas))
            return super().forward(tokens)

    ways = (lambda x: 0.3 * x + 0.7 * x, lambda x: x.lerp(x, 0.7))
    assert compare(*(training(Averaging, average=way) for way in ways)).parting is None


def test_a_large_mask_does_not_drown_another_buffer(compare):
    class Counting(Attention):
        def __init__(self, rate):
            super().__init__()
            self.rate = rate
            self.register_buffer("blocked", torch.full((256, 256), -1e9))
            self.register_buffer("seen", torch.zeros(1))

        def forward(self, tokens):
            self.seen += self.rate
            return super().forward(tokens)

    assert compare(*(training(Counting, rate=rate) for rate in (1e-6, 2e-6))).parting


def test_how_an_object_keeps_its_outputs_does_not_count(compare):
    class FromLogits(nn.Linear):
        def forward(self, x):
            state = types.SimpleNamespace(kv_memory=x.new_zeros(3))
            return torch.distributions.Categorical(logits=super().forward(x)), state

    class FromProbabilities(nn.Linear):
        def forward(self, x):
            return torch.distributions.Categorical(super().forward(x).softmax(-1))

    sides = (inference(lambda kind=kind: kind(6, 2)) for kind in (FromLogits, FromProbabilities))
    assert compare(*sides).parting is None


class Custom(torch.distributions.Distribution):
    def __init__(self, mean, deviation):
        self._mean = mean


@pytest.mark.parametrize("kind", [torch.distributions.Normal, Custom])
@pytest.mark.parametrize(("scale", "parts"), [(1, False), (1.001, True)])
def test_outputs_inside_an_object_count(compare, scale, parts, kind):
    class Policy(nn.Linear):
        def forward(self, x):
            return kind(super().forward(x) * self.scale, 1), x.sum()

    policies = (type("Scaled", (Policy,), {"scale": each}) for each in (1, scale))
    verdict = compare(*(inference(lambda kind=kind: kind(6, 2)) for kind in policies))
    assert bool(verdict.parting) == parts
