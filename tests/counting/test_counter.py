import pytest
import torch
import torch.nn.functional as F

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
