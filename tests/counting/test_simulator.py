import copy
import functools
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

from stepwatch import SimulatedStep, UserError
from stepwatch.counting import autocast
from stepwatch_reference.moe import MoE
from stepwatch_reference.moe_config import MoEConfig
from tests.counting.architectures import ARCHITECTURES, Twin
from tests.counting.support import ACTIVATION, ROWS, WIDTH, after_a_layer, counted


@pytest.fixture(scope="module")
def plain():
    return after_a_layer(lambda x: x)


def seen(function, **settings):
    """What `function` returns in the step."""
    found = []
    after_a_layer(lambda x: (found.append(function(x)), x)[1], **settings)
    return found[-1]


def test_autocast_follows_cudas_lists_and_the_cpus_come_back():
    def dtypes(x):
        with torch.autocast("cuda", enabled=False):
            off = x.float() @ x.float().T
        results = (x, x.softmax(-1), x.pow(2), F.layer_norm(x, [WIDTH]), x.sum(), x.trace(), off)
        return "".join("hf"[result.dtype is torch.float32] for result in results)

    assert seen(dtypes, dtype="bf16") == "hffffhf"
    with torch.autocast("cpu"):
        assert torch.ones(2, dtype=torch.bfloat16).softmax(0).dtype is torch.bfloat16


def test_the_autocast_lists_are_those_of_torchs_header():
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()

    def listed(name):
        body = header.partition(f"#define AT_FORALL_{name}(_)")[2].partition("\n\n")[0]
        return set(re.findall(r"_\((\w+)", body))

    assert listed("LOWER_PRECISION_FP") <= set(autocast.LOWER_PRECISION)
    assert not listed("FP32") & set(autocast.LOWER_PRECISION)
    assert listed("FP32_SET_OPT_DTYPE") == set(autocast.FLOAT32_RESULT)
    assert listed("PROMOTE") == set(autocast.WIDEST)


@pytest.mark.parametrize(
    ("dtype", "options", "kernel"),
    [
        ("bf16", {"dropout_p": 0.1, "is_causal": True}, "FlashAttentionBackward"),
        ("bf16", {"attn_mask": torch.ones(ROWS, ROWS).bool()}, "EfficientAttentionBackward"),
        ("fp32", {"dropout_p": 0.1}, "EfficientAttentionBackward"),
    ],
)
def test_attention_stays_fused_where_cuda_fuses_it(dtype, options, kernel):
    def attend(x):
        return F.scaled_dot_product_attention(*[x[None, None]] * 3, **options).grad_fn.name()

    assert kernel in seen(attend, dtype=dtype)


def test_dropout_and_rms_norm_are_one_kernel_each_way(plain):
    for function in (lambda x: F.dropout(x, 0.1), lambda x: F.rms_norm(x, [WIDTH])):
        assert after_a_layer(function)["operator_calls"] == plain["operator_calls"] + 2


def test_dropout_that_is_off_costs_nothing(plain):
    assert after_a_layer(lambda x: F.dropout(F.dropout(x, 0.0), 0.1, training=False)) == plain


def test_a_plain_optimizer_takes_its_foreach_kernels():
    class Deep(SimulatedStep):
        vocab_size, layers = 8, 1

        def make_model(self):
            return nn.Sequential(nn.Embedding(8, 8), *[nn.PReLU() for _ in range(self.layers)])

        def make_optimizer(self, model):
            return torch.optim.AdamW(model.parameters())

    def in_the_update(layers):
        whole, part = (counted(Deep, layers=layers, forward_backward_only=x) for x in (False, True))
        return whole["operator_calls"] - part["operator_calls"]

    assert in_the_update(1) == in_the_update(5)


def test_code_that_names_cuda_runs_also_in_a_checkpoint():
    def on_cuda(x):
        with torch.device("cuda"):
            ones = torch.ones(WIDTH)
        return (x.cuda().to("cuda:0") * ones * torch.ones(WIDTH, device="cuda")).sin()

    assert after_a_layer(lambda x: checkpoint(on_cuda, x, use_reentrant=False))["flops"]


def test_models_may_be_copied_cast_tied_and_compiled():
    def make_model():
        first = nn.Linear(WIDTH, WIDTH, bias=False)
        nn.init.trunc_normal_(first.weight)
        second, tied = copy.deepcopy(first), nn.Linear(WIDTH, WIDTH, bias=False)
        tied.weight = first.weight
        return torch.compile(nn.Sequential(first, second, tied).cuda())

    sample = after_a_layer(lambda x: x, make_model, dtype="bf16", autocast=False)
    assert sample["weight_memory"] == 2 * 2 * WIDTH * WIDTH


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: float(x.detach().sum()),
        lambda x: f"{x.sum():.3f}",
        lambda x: x[0].tolist(),
        lambda x: x.detach().cpu().numpy(),
    ],
)
def test_a_number_that_is_read_is_a_sync_with_a_stated_stand_in(read):
    sample = after_a_layer(lambda x: (read(x), x)[1])
    assert sample["host_syncs"] == 1
    assert f"reads as 1.0 (test_simulator.py:{read.__code__.co_firstlineno})" in sample["caveats"]


def test_what_does_not_depend_on_the_weights_has_its_true_value():
    def read(x):
        positions = torch.arange(6)
        early = positions[:3] * 2
        positions[1:3] += 10
        return early.tolist(), positions[positions > 4].tolist(), torch.ones_like(x).sum().item()

    assert seen(read) == ([0, 2, 4], [11, 12, 5], ACTIVATION)


def test_a_check_for_nan_passes():
    assert seen(lambda x: (bool(x.isfinite().all()), bool(x.isnan().any()))) == (True, False)


@pytest.mark.parametrize("read", [lambda x: x if x.max() > 9 else -x, lambda x: x[x > 0]])
def test_a_branch_or_a_shape_that_depends_on_the_weights_is_refused_with_its_line(read):
    with pytest.raises(UserError, match=f"test_simulator.py:{read.__code__.co_firstlineno} needs"):
        after_a_layer(read)
    assert torch.ones(1).item() == 1


def test_the_loss_scaler_does_not_skip_the_update():
    class Unfused(SimulatedStep):
        vocab_size = 8

        def make_model(self):
            return nn.Embedding(8, 8)

        def make_optimizer(self, model):
            return torch.optim.Adam(model.parameters())

    sample = counted(Unfused, dtype="fp16")
    assert sample["optimizer_memory"] >= 2 * sample["weight_memory"] and sample["host_syncs"] == 1


def test_a_router_sends_each_expert_its_share():
    def loads(x):
        return torch.bincount(x[:, :8].topk(2).indices.flatten()).tolist()

    assert seen(loads) == [ROWS * 2 // 8] * 8


def test_a_mixture_of_experts_has_the_flops_of_a_real_run():
    from stepwatch.counting import WorkCounter

    config = MoEConfig(64, 1, 2, 32, 8, 8, 16, 4, 2, 16)

    class Mixture(SimulatedStep):
        vocab_size = config.vocab_size

        def make_model(self):
            return MoE(config)

    with WorkCounter() as real:
        MoE(config)(torch.randint(config.vocab_size, (4, 64))).sum().backward()
    sample = counted(Mixture)
    assert sample["flops"] == real.count().work.flops
    assert "spread evenly (moe.py:" in sample["caveats"]


@pytest.mark.slow
def test_transformers_experts_count_the_same_grouped_or_in_a_loop(monkeypatch):
    grouped = counted(Twin, architecture="mixtral")
    monkeypatch.setitem(ARCHITECTURES["mixtral"][1], "experts_implementation", "eager")
    looped = counted(Twin, architecture="mixtral")
    assert grouped["flops"] == looped["flops"] and grouped["host_syncs"] < looped["host_syncs"]


@pytest.mark.slow
def test_a_saved_transformers_model_loads(tmp_path):
    Twin().make_model().save_pretrained(tmp_path)

    class Saved(Twin):
        def make_model(self):
            return transformers.AutoModelForCausalLM.from_pretrained(tmp_path)

    saved, new = counted(Saved), counted(Twin)
    assert saved == new


def test_a_custom_operator_is_named():
    @torch.library.custom_op("stepwatch_test::mix", mutates_args=())
    def mix(x: torch.Tensor) -> torch.Tensor:
        raise AssertionError("a real kernel ran")

    mix.register_fake(torch.empty_like)
    sample = after_a_layer(lambda x: x + mix(x.detach()))
    assert "not in the FLOPs: stepwatch_test::mix" in sample["caveats"]


GAINS = [1.0] * WIDTH
LOADED = torch.ones(WIDTH)


@pytest.mark.parametrize(
    ("make", "syncs"),
    [
        (lambda x: torch.tensor(GAINS, device=x.device), 1),
        (lambda x: torch.as_tensor(2.0, device="cuda"), 1),
        (lambda x: x.new_tensor(GAINS), 1),
        (lambda x: torch.tensor(GAINS).to(x.device), 1),
        (lambda x: (torch.arange(WIDTH) * 2).float().cuda(), 1),
        (lambda x: torch.ones(WIDTH).type_as(x), 1),
        (lambda x: LOADED.to(x.device), 1),
        (lambda x: torch.empty_like(x).copy_(torch.ones(WIDTH)), 1),
        (lambda x: x[[0]], 1),
        (lambda x: x.detach().to("cpu").sin().to(x.device), 2),
        (lambda x: torch.ones(WIDTH).pin_memory().to(x.device, non_blocking=True), 0),
        (lambda x: torch.ones(WIDTH, device=x.device).to(x.device), 0),
        (lambda x: torch.as_tensor(x, device=x.device), 0),
        (lambda x: torch.ones_like(x).cuda(), 0),
        (lambda x: torch.tensor(2.0), 0),
        (lambda x: x.new_tensor([]).sum(), 0),
        (lambda x: float(torch.ones(2).sum()) + torch.ones(()).cpu().item(), 0),
    ],
)
def test_a_copy_that_blocks_the_host_is_a_sync(make, syncs):
    assert after_a_layer(lambda x: x * make(x))["host_syncs"] == syncs


def test_a_tensor_that_is_no_buffer_is_copied_in_every_step():
    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(WIDTH, WIDTH)
            self.left, self.moved = torch.ones(WIDTH), torch.ones(WIDTH).cuda()
            self.register_buffer("kept", torch.ones(WIDTH))

        def forward(self, x):
            return super().forward(x) * sum(t.to(x) for t in (self.left, self.moved, self.kept))

    assert after_a_layer(lambda x: x, Scaled)["host_syncs"] == 1


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_recurrent_layer_has_the_flops_of_its_matmuls(kind, gates, bias):
    positions = 4

    def flops(layers):
        model = functools.partial(kind, WIDTH, WIDTH, layers, bias=bias)
        sample = after_a_layer(lambda out: out[0], model, batch_size=positions)
        assert not sample["caveats"]
        return sample["flops"]

    # Forward and twice that backward, for the input and the state at each position.
    matmuls = 3 * 2 * positions
    if kind is not nn.LSTM:  # which is one kernel, while these skip the first state's gradient
        matmuls -= 1
    assert flops(2) - flops(1) == matmuls * 2 * gates * WIDTH * WIDTH
