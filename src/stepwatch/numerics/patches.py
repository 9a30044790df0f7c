"""Replacing a library's attributes for as long as a trace lasts."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    def set(self, owner: object, name: str, value: object) -> None:
        if isinstance(owner, type) and name not in vars(owner):  # it is inherited
            self.callback(delattr, owner, name)
        else:
            self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the real function, and then the arguments."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def call(*arguments: Any, **options: Any) -> Any:
            return wrapper(real, *arguments, **options)

        self.set(owner, name, call)
