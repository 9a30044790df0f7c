"""torch's switches for TF32. From 2.9 on it has two sets, and refuses to read a mix of them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_backends: Any = torch.backends


def matmuls_may_use_tf32() -> bool:
    if _has_new_switches():  # this one reflects all the others
        return bool(_backends.cuda.matmul.fp32_precision == "tf32")
    return bool(_backends.cuda.matmul.allow_tf32)


def convolutions_may_use_tf32() -> bool:
    if _has_new_switches():
        return bool(_backends.cudnn.conv.fp32_precision == "tf32")
    return bool(_backends.cudnn.allow_tf32)


def card_has_tf32() -> bool:
    if hasattr(torch.cuda, "is_tf32_supported"):  # since 2.7
        return torch.cuda.is_tf32_supported()
    return not torch.version.hip and torch.cuda.get_device_capability()[0] >= 8


def set_tf32(on_cuda: bool) -> None:
    """For matmuls and convolutions alike. A CPU with matrix units always gets full precision."""
    torch.set_float32_matmul_precision("high" if on_cuda else "highest")
    _backends.cudnn.allow_tf32 = on_cuda
    if _has_new_switches():  # or else these would follow `torch.backends.fp32_precision`
        cudnn, mkldnn = _backends.cudnn, _backends.mkldnn
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if on_cuda else "ieee"
        mkldnn.conv.fp32_precision = mkldnn.rnn.fp32_precision = "ieee"


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    """Afterwards the switches are as the project had set them."""
    with contextlib.ExitStack() as restoring:  # in reverse, so the new switches have the last word
        if _has_new_switches():
            cudnn, mkldnn = _backends.cudnn, _backends.mkldnn
            layers = (cudnn.conv, cudnn.rnn, mkldnn.conv, mkldnn.rnn)
            for owner in (_backends.cuda.matmul, mkldnn.matmul, *layers):
                restoring.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        with contextlib.suppress(RuntimeError):
            precision = torch.get_float32_matmul_precision()
            restoring.callback(torch.set_float32_matmul_precision, precision)
        with contextlib.suppress(RuntimeError):
            restoring.callback(setattr, _backends.cudnn, "allow_tf32", _backends.cudnn.allow_tf32)
        set_tf32(False)
        yield


def _has_new_switches() -> bool:
    return hasattr(_backends.cudnn, "conv")
