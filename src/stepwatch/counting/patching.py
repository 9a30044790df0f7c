"""Replacing parts of torch for as long as a count lasts."""

import contextlib
from typing import Any
from unittest import mock


def patch(
    stack: contextlib.ExitStack, owner: Any, name: str, replacement: Any, create: bool = False
) -> None:
    stack.enter_context(mock.patch.object(owner, name, replacement, create=create))
