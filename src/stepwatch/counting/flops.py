"""An operator's FLOPs: two for each multiply-add of a matmul, a convolution or attention.

A recurrent layer counts its matmuls. As in MFU, attention counts in full whatever its mask, and its
backward pass counts twice its forward pass. So a fused kernel and the same layer written by hand
have the same FLOPs.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from stepwatch.counting.tensors import by_name, name_of, tensors_in

Formula = Callable[[Mapping[str, Any], Any], int]  # from the arguments by name, and the result

_FUSED_ATTENTION = re.compile(r"aten::_scaled_dot_product_(flash|efficient|cudnn)_attention")
_NOT_ARITHMETIC = ("c10d", "_c10d_functional", "_dtensor", "fsdp", "prim", "prims", "profiler")
_LIGHT_TAGS = {"pointwise", "reduction", "view_copy", "inplace_view", "nondeterministic_seeded"}
# What multiplies no matrices, beyond the operators that torch tags. Only their bytes count.
_LIGHT = re.compile(
    r"fused_(lstm|gru)_cell"
    r"|foreach|fused_(adam|sgd|adagrad)|^_amp_|(layer|batch|group|rms|weight|vector)_norm|softmax"
    r"|loss|cross_entropy|dropout|pool|upsample|pad|embedding|index|scatter|gather|masked|grid_samp"
    r"|copy|fill|sort|unique|assert|^new_|_like$|^cum|tri[lu]$|(lu|sigmoid|tanh|swish|mish)(_|$)"
    r"|(slice|select|unfold|diagonal|threshold|softplus|strided)_backward|^_?(cat|chunk_cat|stack"
    r"|zeros?|ones|full|empty(_strided)?|eye|arange|linspace|scalar_tensor|topk|flip|roll|repeat"
    r"(_interleave)?|nonzero|bincount|histc|bucketize|searchsorted|local_scalar_dense|equal|where"
    r"|unsafe_view|unsafe_split|im2col|col2im|isin|median|kthvalue|polar|complex|take|put|max|min"
    r"|sum|mean|var|std|var_mean|norm|any|all|floor_divide|lift_fresh|resize|set|pixel_.*)_?$"
)


def _grouped(named: Mapping[str, Any], result: Any) -> int:
    """A grouped matmul, where each row goes through one group wherever the groups begin."""
    left, right = named["self"], named["mat2"]
    rows = left.shape[-2:] if (left.dim(), right.dim()) == (3, 2) else left.shape
    return int(2 * math.prod(rows) * right.size(-1))


def _recurrent(passes: int, *names: str) -> Formula:
    """The formula of a layer where each position goes through every weight matrix once."""

    def formula(named: Mapping[str, Any], result: Any) -> int:
        weights = tensors_in([named[name] for name in names])
        positions: int = math.prod(named["input"].shape[:-1])
        return passes * 2 * positions * sum(each.numel() for each in weights if each.dim() == 2)

    return formula


def _convolution_backward(named: Mapping[str, Any], result: Any) -> int:
    """Each gradient costs one forward pass. torch's own formula ignores the groups."""
    each_once = named["input" if named["transposed"] else "grad_output"]
    forward = 2 * each_once.numel() * math.prod(named["weight"].shape[1:])
    return int(forward * sum(named["output_mask"][:2]))


_FORMULAS: dict[str, Formula] = {  # that torch lacks, or has wrong
    "aten::convolution_backward": _convolution_backward,
    "aten::mkldnn_rnn_layer": _recurrent(1, "weight0", "weight1"),
    "aten::mkldnn_rnn_layer_backward": _recurrent(2, "weight1", "weight2"),
    "aten::_cudnn_rnn": _recurrent(1, "weight"),
    "aten::_cudnn_rnn_backward": _recurrent(2, "weight"),
    "aten::miopen_rnn": _recurrent(1, "weight"),
    "aten::miopen_rnn_backward": _recurrent(2, "weight"),
    "aten::_lstm_mps": _recurrent(1, "params"),
    "aten::lstm_mps_backward": _recurrent(2, "params"),
    "aten::_grouped_mm": _grouped,
    "aten::_scaled_grouped_mm": _grouped,
    "aten::_int_mm": lambda named, result: 2 * result.numel() * named["self"].size(-1),
    "aten::addbmm": lambda named, result: 2 * named["batch1"].numel() * result.size(-1),
    "aten::addmm_": lambda named, result: 2 * named["mat1"].numel() * result.size(-1),
    "aten::baddbmm_": lambda named, result: 2 * named["batch1"].numel() * result.size(-1),
    "aten::mv": lambda named, result: 2 * named["self"].numel(),
    "aten::addmv": lambda named, result: 2 * named["mat"].numel(),
    "aten::dot": lambda named, result: 2 * named["self"].numel(),
}


def flops_of(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
) -> int | None:
    """The FLOPs of a call, or None for an operator with no formula that may do arithmetic."""
    name = name_of(operator)
    if _FUSED_ATTENTION.match(name):
        named = by_name(operator, args, kwargs)
        query, key, value = named["query"], named["key"], named["value"]
        scores = math.prod(query.shape[:-1]) * key.size(-2)
        return int((4 if "backward" in name else 2) * scores * (query.size(-1) + value.size(-1)))
    if name in _FORMULAS:
        return _FORMULAS[name](by_name(operator, args, kwargs), result)
    if formula := flop_registry.get(operator.overloadpacket):
        return int(formula(*args, **kwargs, out_val=result))
    return 0 if _is_light(operator) else None


def least_flops(flops: int, named: Mapping[str, Any]) -> int:
    """The FLOPs without the half of the scores that a fused causal kernel skips."""
    return flops // 2 if named.get("is_causal") else flops


@functools.cache
def _is_light(operator: Any) -> bool:
    space, _, name = name_of(operator).partition("::")
    if space != "aten":
        return space in _NOT_ARITHMETIC
    if "rnn" in name or "attention" in name:  # tagged as random, for their dropout
        return False
    packets = (getattr(torch.ops.aten, each, None) for each in {name, name.removesuffix("_")})
    overloads = [getattr(p, each) for p in packets if p for each in p.overloads()]
    tags = {tag.name for overload in overloads for tag in overload.tags}
    return bool(tags & _LIGHT_TAGS or _LIGHT.search(name))
