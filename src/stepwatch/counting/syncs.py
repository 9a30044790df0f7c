"""The operators for which the host has to wait until the device has caught up."""

import sys
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from stepwatch.counting.host import is_marked_as_hosts
from stepwatch.counting.tensors import name_of, tensors_in

_OPTIMIZERS = str(Path(torch.optim.__file__).parent)
_NEAR = 8  # frames between an optimizer's `.item()` and the mode that sees it
_READS = {"aten::_local_scalar_dense", "aten::equal", "aten::allclose"}
_UNIQUE = {"aten::_unique", "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive"}
_SIZED_BY_VALUES = {"aten::nonzero", "aten::masked_select", "aten::bincount", *_UNIQUE}


def reads_values(operator: Any, named: Mapping[str, Any]) -> bool:
    """Whether Python gets a value, or the output's shape depends on one."""
    name = name_of(operator)
    if name == "aten::index":
        return _has_mask(named)
    if name == "aten::repeat_interleave":
        return named.get("output_size") is None
    return name in _READS or name in _SIZED_BY_VALUES


def waits_for_device(operator: Any, named: Mapping[str, Any], result: Any) -> bool:
    """Whether the host waits. CPU tensors count as the device's, but for an optimizer's step."""
    if reads_values(operator, named) or _writes_through_a_mask(operator, named):
        tensors = tensors_in(list(named.values()))
        return not (all(map(is_marked_as_hosts, tensors)) or _in_an_optimizer(named))
    name = name_of(operator)
    if name in ("aten::_to_copy", "aten::copy_") and not named.get("non_blocking"):
        source = named["src" if name == "aten::copy_" else "self"]
        return bool(result.is_cpu != source.is_cpu) and not (result.is_meta or source.is_meta)
    # `torch.tensor` has copied Python's numbers to the device, where no mode could see it.
    return (
        name == "aten::lift_fresh" and not (result.is_cpu or result.is_meta) and result.numel() > 0
    )


def _has_mask(named: Mapping[str, Any]) -> bool:
    return any(index.dtype is torch.bool for index in tensors_in(named["indices"]))


def _writes_through_a_mask(operator: Any, named: Mapping[str, Any]) -> bool:
    """The mask's positions are looked up first, unless one number is filled in."""
    if "index_put" not in name_of(operator) or not _has_mask(named):
        return False
    return bool(named.get("accumulate")) or named["values"].numel() != 1


def _in_an_optimizer(named: Mapping[str, Any]) -> bool:
    if not all(tensor.is_cpu for tensor in tensors_in(list(named.values()))):
        return False
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_NEAR):
        if frame is None:
            break
        if frame.f_code.co_filename.startswith(_OPTIMIZERS):
            return frame.f_code.co_name != "wrapper"  # which calls a project's own `step`
        frame = frame.f_back
    return False
