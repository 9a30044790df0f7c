import pytest
import torch
import torch.nn.functional as F

from stepwatch.backends import tf32
from stepwatch.counting import Work, WorkCounter

X, W, IDS = torch.ones(8, 4), torch.ones(4, 2), torch.tensor([0, 1])


def count(run):
    with WorkCounter() as counter:
        run()
    return counter.count()


@pytest.mark.parametrize(
    ("run", "work"),
    [
        (lambda: X @ W, Work(2 * 8 * 4 * 2, 4 * (32 + 8 + 16), 1)),
        (lambda: X @ W[:, 0], Work(2 * 8 * 4, 4 * (32 + 4 + 8), 1)),
        (lambda: X.t()[1:].unsqueeze(0).detach(), Work()),
        (lambda: X + X[0].expand(8, 4), Work(0, 4 * (32 + 4 + 32), 1)),
        (lambda: X.mul_(1), Work(0, 4 * (32 + 32), 1)),
        (lambda: torch.zeros_like(X), Work(0, 4 * 32, 1)),
        (lambda: F.embedding(IDS, X), Work(0, 4 * (8 + 8) + 8 * 2, 1)),
        (lambda: X[0, 0].item(), Work(host_syncs=1)),
    ],
)
def test_work_is_what_one_counts_by_hand(run, work):
    assert count(run).work == work


def test_fused_attention_has_the_flops_of_the_same_matmuls():
    q = torch.ones(2, 3, 16, 8, requires_grad=True)
    fused = count(lambda: F.scaled_dot_product_attention(q, q, q).sum().backward())
    by_hand = count(lambda: ((q @ q.mT).softmax(-1) @ q).sum().backward())
    assert fused.work.flops == by_hand.work.flops == 12 * 2 * 3 * 16 * 16 * 8
    assert fused.without_formula == by_hand.without_formula == ()


def test_an_operator_without_a_formula_is_named():
    assert count(lambda: torch.fft.rfft(X).abs()).without_formula == ("aten::_fft_r2c",)


def test_an_optimizers_step_count_is_no_sync():
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    assert count(torch.optim.AdamW([weight]).step).work.host_syncs == 0


def test_what_runs_inside_a_higher_order_operator_is_known_to_be_missing():
    def run():
        torch.ops.higher_order.cond(
            torch.tensor(True), lambda x: (x @ W,), lambda x: (x @ W,), (X,)
        )

    assert count(run).unseen == ("cond",)


@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
@pytest.mark.parametrize("groups", [1, 2, 8])
def test_each_gradient_of_a_convolution_costs_one_forward_pass(kind, groups):
    layer, x = kind(8, 16, 3, groups=groups), torch.ones(2, 8, 5, 5, requires_grad=True)
    forward = count(lambda: layer(x)).work.flops
    assert count(lambda: layer(x).sum().backward()).work.flops == 3 * forward > 0


def test_a_convolution_follows_its_own_switch_for_tf32():
    def dtypes():
        kernels = count(lambda: torch.conv1d(X[None], X[None, :, :1])).kernels
        return {kernel.dtype for kernel in kernels if kernel.flops}

    with tf32.turned_off():
        assert dtypes() == {"float32"}
        tf32.set_tf32(True)
        assert dtypes() == {"tf32"}


@pytest.mark.parametrize(("values", "syncs"), [(0.0, 0), (torch.ones(2), 1)])
def test_writing_through_a_mask_waits_unless_it_fills_in_one_number(values, syncs):
    target, mask = torch.ones(3), torch.tensor([True, False, True])
    assert count(lambda: target.__setitem__(mask, values)).work.host_syncs == syncs
