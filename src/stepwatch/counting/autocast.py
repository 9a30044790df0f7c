"""CUDA's autocast rules for tensors on the CPU, whose own rules differ.

On CUDA, softmax, norms, sums and powers run in float32, which can double what is kept for the
backward pass. The lists follow ATen/autocast_mode.h.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from stepwatch.counting.patching import replace_kernel
from stepwatch.counting.tensors import by_name, tensors_in

LOWER_PRECISION = """_convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d
conv_transpose3d convolution cudnn_convolution cudnn_convolution_transpose prelu addmm addmv addr
matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
_thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
_scaled_dot_product_flash_attention scaled_dot_product_attention _cudnn_rnn miopen_rnn""".split()  # noqa: SIM905
FLOAT32_RESULT = """prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm
sum""".split()  # noqa: SIM905
WIDEST = """addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot
scatter_add""".split()  # noqa: SIM905
# Whatever else has a rule on CUDA takes its inputs in float32.

_KEY = "AutocastCPU"


def follow_cuda(library: torch.library.Library) -> None:
    """Replace the CPU's rules for as long as `library` lives."""
    on_cuda, on_cpu = _with_rules("AutocastCUDA"), _with_rules(_KEY)
    for name in on_cpu - on_cuda:
        replace_kernel(library, name, torch.library.fallthrough_kernel, _KEY)
    for name in on_cuda:
        packet, _, overload = name.partition(".")
        if packet in LOWER_PRECISION and name in on_cpu:
            continue  # the same rule, and torch's own keeps its cache of cast weights
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        kernel = functools.partial(_run, operator, _rule(packet))
        replace_kernel(library, name, kernel, _KEY)


def _with_rules(key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def _rule(packet: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    if packet in LOWER_PRECISION:
        return lambda named: _cast(named, torch.get_autocast_dtype("cpu"))
    if packet in FLOAT32_RESULT:
        return _with_float32_result
    return _widened if packet in WIDEST else lambda named: _cast(named, torch.float32)


def _run(operator: Any, rule: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C._DisableAutocast():
        return operator(**rule(by_name(operator, args, kwargs)))


def _is_eligible(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype is not torch.float64


def _cast(named: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    cast: dict[str, Any] = tree_map_only(
        torch.Tensor, lambda tensor: tensor.to(dtype) if _is_eligible(tensor) else tensor, named
    )
    return cast


def _with_float32_result(named: dict[str, Any]) -> dict[str, Any]:
    chosen = named.get("dtype") is not None or not _is_eligible(named["self"])
    return named if chosen else named | {"dtype": torch.float32}


def _widened(named: dict[str, Any]) -> dict[str, Any]:
    wide = any(tensor.dtype is torch.float32 for tensor in tensors_in(list(named.values())))
    return _cast(named, torch.float32 if wide else torch.get_autocast_dtype("cpu"))
