"""What a workload sees in place of a device."""

from stepwatch.backends.base import Precision
from stepwatch.backends.tf32 import matmuls_may_use_tf32
from stepwatch.backends.torch_backend import Cpu


class SimulatedCuda(Cpu):
    """It has CUDA's name, so that a workload makes the choices that it would make there."""

    name = "cuda"

    def __init__(self, has_bfloat16: bool) -> None:
        self._auto = "bfloat16" if has_bfloat16 else "float16"

    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        plain = super().precision(self._auto if dtype == "auto" else dtype, autocast, tf32)
        tf32 = matmuls_may_use_tf32() if tf32 is None else tf32
        return Precision(plain.dtype, plain.autocast, plain.loss_scaler, tf32)
