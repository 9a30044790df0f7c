"""The kernels that CUDA would choose, where the CPU's choice does other work."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from stepwatch.counting.patching import replace_kernel

aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_MASK_ALIGNMENT = 8


def follow_cuda(library: torch.library.Library) -> None:
    """Replaces them in the dispatcher, which reaches torch's layers and checkpoints too."""
    replace_kernel(library, "scaled_dot_product_attention", _attention, "AutogradCPU")
    replace_kernel(library, "dropout", _dropout, "AutogradCPU")
    if hasattr(aten, "_fused_rms_norm_backward"):  # since 2.9
        replace_kernel(library, "rms_norm", _rms_norm, "AutogradCPU")


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Flash attention, or else the memory-efficient kernel, or else plain matmuls."""
    switches: Any = torch.backends.cuda
    fusable = all(t.dim() == 4 and t.stride(-1) == 1 for t in (query, key, value))
    fusable = fusable and query.size(0) == key.size(0) and query.dtype is not torch.float64
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, query.new_full((), -torch.inf))
    if (
        fusable
        and switches.flash_sdp_enabled()
        and query.dtype in _HALVES
        and attn_mask is None
        and query.size(-1) == value.size(-1) <= 256
        and (enable_gqa or query.size(1) == key.size(1))
        and (not is_causal or query.size(2) == key.size(2))
    ):
        fused = aten._scaled_dot_product_flash_attention
        return fused(query, key, value, dropout_p, is_causal, scale=scale)[0]
    alignment = 8 if query.dtype in _HALVES else 4
    if (
        fusable
        and switches.mem_efficient_sdp_enabled()
        and query.size(1) == key.size(1)
        and not (query.size(-1) % alignment or value.size(-1) % alignment)
    ):
        if attn_mask is not None:
            attn_mask = _aligned(attn_mask).expand(*query.shape[:-1], key.size(2))
        trains = torch.is_grad_enabled() and any(t.requires_grad for t in (query, key, value))
        fused = aten._scaled_dot_product_efficient_attention
        return fused(query, key, value, attn_mask, trains, dropout_p, is_causal, scale=scale)[0]
    plain = aten._scaled_dot_product_attention_math
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return plain(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _aligned(mask: Tensor) -> Tensor:
    length = mask.size(-1)
    padding = -length % _MASK_ALIGNMENT
    return F.pad(mask, (0, padding))[..., :length] if padding else mask


def _dropout(input: Tensor, p: float, train: bool) -> Any:
    """Dropout with CUDA's mask of bytes, where the CPU keeps one of floats."""
    if train and 0 < p < 1 and input.numel():
        return aten.native_dropout(input, p, train)[0]
    if p == 0 or (not train and 0 < p <= 1):
        return input  # torch's decomposition would add a copy that no device makes
    return aten.dropout.default.decompose(input, p, train)


def _rms_norm(input: Tensor, shape: Any, weight: Tensor | None = None, eps: Any = None) -> Any:
    if weight is not None and weight.dtype is not input.dtype:
        return aten.rms_norm.default.decompose(input, shape, weight, eps)
    return _FusedRmsNorm.apply(input, shape, weight, eps)  # type: ignore[no-untyped-call]


class _FusedRmsNorm(torch.autograd.Function):
    """CUDA's fused operator, which on the CPU torch takes apart before any mode sees it."""

    @staticmethod
    def forward(context: Any, input: Tensor, shape: Any, weight: Tensor | None, eps: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            output, inverse_rms = aten._fused_rms_norm.default(input, shape, weight, eps)
        context.save_for_backward(input, inverse_rms, weight)
        context.shape = shape
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        input, inverse_rms, weight = context.saved_tensors
        wanted = [context.needs_input_grad[0], context.needs_input_grad[2]]
        with torch._C._AutoDispatchBelowAutograd():
            of_input, of_weight = aten._fused_rms_norm_backward.default(
                gradient, input, context.shape, inverse_rms, weight, wanted
            )
        return of_input, None, of_weight, None
