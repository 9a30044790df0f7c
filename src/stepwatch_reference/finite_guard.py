"""Two ways to refuse an update whose gradients are not finite, in torch."""

import torch
from torch import Tensor


def check_each(gradients: list[Tensor]) -> None:
    """Reads one answer back for each tensor, and so waits for the device each time."""
    for position, gradient in enumerate(gradients):
        if not gradient.isfinite().all():
            raise FloatingPointError(f"gradient {position} is not finite")


def check_fused(gradients: list[Tensor]) -> None:
    """Reads one answer back in all. The norm of finite values can overflow, so look again."""
    total_norm = getattr(torch.nn.utils, "get_total_norm", _total_norm)  # since torch 2.6
    if not total_norm(gradients).isfinite():
        check_each(gradients)


def _total_norm(gradients: list[Tensor]) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    return norm
