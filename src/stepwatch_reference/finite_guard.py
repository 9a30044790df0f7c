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
    if not torch.nn.utils.get_total_norm(gradients).isfinite():
        check_each(gradients)
