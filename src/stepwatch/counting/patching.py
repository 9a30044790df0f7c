"""Replacing parts of torch for as long as a count lasts."""

import inspect
from typing import Any

import torch

from stepwatch.backends.patches import Patches

# Since torch 2.8.
_MUST_ASK = "allow_override" in inspect.signature(torch.library.Library.impl).parameters


def replace_kernel(library: Any, operator: str, kernel: Any, key: str) -> None:
    library.impl(operator, kernel, key, **({"allow_override": True} if _MUST_ASK else {}))


def run_uncompiled(patches: Patches) -> None:
    """Turns torch.compile off, since compiled kernels show no operators."""
    if hasattr(torch.compiler, "set_stance"):  # since 2.6
        patches.enter_context(torch.compiler.set_stance("force_eager"))
    else:
        from torch._dynamo import eval_frame

        patches.set(eval_frame, "_maybe_set_eval_frame", lambda callback: None)
