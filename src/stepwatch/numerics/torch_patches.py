"""What has to change in torch, for two runs to take the very same steps."""

from collections.abc import Callable
from typing import Any

import torch

from stepwatch.backends.patches import Patches

_NARROW = (torch.float32, torch.bfloat16, torch.float16)
_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
# The default of 65536 finds its level by skipping steps, which the float64 run would take.
_LOSS_SCALE = 1024.0


def fix_dropout(patches: Patches) -> None:
    """Turns dropout into a scale that depends on its rate.

    Another split of the batch then draws no other mask, while a stuck `eval()` still shows.
    """
    functional = torch.nn.functional
    attend = functional.scaled_dot_product_attention

    def scaling(share: float) -> Callable[..., Any]:
        def drop(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
            if not (training and p):
                return input
            return input.mul_(1 - share * p) if inplace else input * (1 - share * p)

        return drop

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        *rest: Any,
        **options: Any,
    ) -> Any:
        attended = attend(query, key, value, attn_mask, 0.0, *rest, **options)
        return attended * (1 - dropout_p / 2) if dropout_p else attended

    for kind, name in enumerate(_DROPOUTS, 2):
        patches.set(functional, name, scaling(1 / kind))
    patches.set(torch, "dropout", lambda input, p, train: functional.dropout(input, p, train))
    patches.set(functional, "scaled_dot_product_attention", attention)
    patches.set(torch.jit._state._enabled, "enabled", False)  # it could not compile those


def fix_loss_scale(patches: Patches, widens: bool) -> None:
    def make(real: Any, scaler: Any, *arguments: Any, **options: Any) -> None:
        real(scaler, *arguments, **options)
        if widens:
            scaler._enabled = False
        elif scaler._enabled:
            scaler._init_scale = min(scaler._init_scale, _LOSS_SCALE)

    patches.wrap(torch.amp.GradScaler, "__init__", make)


def default_to_float64(patches: Patches) -> None:
    def call(real: Any, module: Any, *arguments: Any, **options: Any) -> Any:
        # Convolutions and recurrent layers check their input before any operator can widen it.
        wide = (a.double() if torch.is_tensor(a) and a.dtype in _NARROW else a for a in arguments)
        return real(module, *wide, **options)

    patches.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float64)
    patches.set(torch, "set_default_dtype", lambda dtype: None)
    patches.wrap(torch.nn.Module, "_call_impl", call)
