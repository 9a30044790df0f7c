import math

import pytest
import torch

from stepwatch.workloads import CheckFailed, DtypeParity
from stepwatch.workloads.dtype_parity import TrainingRun, agreement
from stepwatch.workloads.reference.parity import Parity
from stepwatch_reference import moe
from tests.workloads.support import measured, needs, ready


def test_the_reference_learns():
    losses = ready(Parity).reference().losses
    assert losses[-1] < losses[0] - 0.5


def test_torch_and_mlx_agree_in_float32():
    needs("mlx")
    found = ready(Parity, backend="mlx").agreement()
    assert found.curve_error < 1e-4
    assert 0 < found.gradient_error < 1e-4


@pytest.mark.parametrize(("dtype", "scaled"), [("bfloat16", False), ("float16", True)])
def test_16_bits_differ_from_the_reference_within_their_tolerance(dtype, scaled):
    workload = ready(Parity, dtype=dtype)
    assert workload.agreement().dtype == dtype
    assert workload.precision.loss_scaler == scaled
    assert workload.agreement().gradient_error > 1e-5
    assert workload.problem() is None


def test_a_stray_cast_to_bfloat16_fails_the_float32_cell(monkeypatch):
    needs("mlx")
    import mlx.core as mx

    from stepwatch_reference import moe_mlx

    rope = moe_mlx.rope
    monkeypatch.setattr(moe_mlx, "rope", lambda x: rope(x.astype(mx.bfloat16)).astype(x.dtype))
    with pytest.raises(CheckFailed, match=r"from CPU float32, and float32 allows 0\.0001"):
        measured(Parity, "curve_error", backend="mlx")


def test_a_silent_promotion_to_float32_fails(monkeypatch):
    needs("mlx")
    import mlx.core as mx

    from stepwatch_reference import moe_mlx

    monkeypatch.setattr(moe_mlx, "rope", lambda x, rope=moe_mlx.rope: rope(x).astype(mx.float32))
    with pytest.raises(CheckFailed, match="linear layers computed in float32"):
        measured(Parity, "curve_error", backend="mlx", dtype="bf16")


def test_a_norm_that_overflows_only_in_float16_fails_only_there(monkeypatch):
    def norm_without_upcast(self, x):
        large = x * 300
        return large / large.square().mean(-1, keepdim=True).sqrt() * self.weight

    monkeypatch.setattr(moe.Norm, "forward", norm_without_upcast)
    assert ready(Parity, dtype="bfloat16", autocast=False).problem() is None
    assert ready(Parity, dtype="float16", autocast=False).problem()


def test_a_nan_anywhere_on_the_curve_is_not_finite():
    reference = TrainingRun("float32", [3.0, 2.0, 1.0], {"w": [3.0, 4.0]})
    off = agreement(TrainingRun("float16", [3.0, 2.5, 0.75], {"w": [3.0, 4.5]}), reference)
    assert (off.loss_delta, off.curve_error, off.gradient_error) == (-0.25, 0.5, 0.1)
    assert not agreement(
        TrainingRun("float16", [3.0, math.nan, 1.0], {"w": [3.0, 4.0]}), reference
    ).finite


def test_a_users_torch_model_with_random_batches_repeats_and_skips_mlx():
    class Regression(DtypeParity):
        def make_model(self):
            return torch.nn.Linear(4, 1)

        def make_batch(self, index):
            return {"x": torch.randn(8, 4)}

        def loss(self, model, batch):
            return model(batch["x"]).float().square().mean()

    assert ready(Regression, "cpu", "float32").agreement().curve_error == 0
    with pytest.raises(NotImplementedError, match="make_mlx_model"):
        Regression().setup("mlx", "float32")


def test_a_tolerance_may_name_its_dtype_as_people_write_it():
    assert ready(Parity, dtype="bf16", tolerances={"bf16": (0.5, 0.25)}).limits() == (0.5, 0.25)
