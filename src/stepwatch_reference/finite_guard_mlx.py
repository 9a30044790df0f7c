"""The checks of `finite_guard.py` in MLX."""

import mlx.core as mx


def check_each(gradients: list[mx.array]) -> None:
    """Evaluates once for each tensor."""
    for position, gradient in enumerate(gradients):
        if not mx.isfinite(gradient).all().item():
            raise FloatingPointError(f"gradient {position} is not finite")


def check_fused(gradients: list[mx.array]) -> None:
    """Evaluates once in all. The sum of finite values can overflow, so look again."""
    if not mx.isfinite(mx.stack([gradient.sum() for gradient in gradients]).sum()).item():
        check_each(gradients)
