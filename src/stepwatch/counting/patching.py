"""Replacing parts of torch for as long as a count lasts."""

import contextlib
import inspect
from typing import Any
from unittest import mock

import torch


def patch(
    stack: contextlib.ExitStack, owner: Any, name: str, replacement: Any, create: bool = False
) -> None:
    stack.enter_context(mock.patch.object(owner, name, replacement, create=create))


def replace_kernel(library: Any, operator: str, kernel: Any, key: str) -> None:
    needs_leave = "allow_override" in inspect.signature(library.impl).parameters  # since 2.8
    library.impl(operator, kernel, key, **({"allow_override": True} if needs_leave else {}))


def run_uncompiled(stack: contextlib.ExitStack) -> None:
    """Compiled kernels show no operators."""
    if hasattr(torch.compiler, "set_stance"):  # since 2.6
        stack.enter_context(torch.compiler.set_stance("force_eager"))
    else:
        from torch._dynamo import eval_frame

        patch(stack, eval_frame, "_maybe_set_eval_frame", lambda callback: None)
