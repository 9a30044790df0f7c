"""Replacing a library's attributes until a `with` block ends."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    def set(self, owner: object, name: str, value: object) -> None:
        if not isinstance(owner, type):
            self.callback(setattr, owner, name, getattr(owner, name))
        elif name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:  # it is inherited
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Replaces a function with `wrapper`, which gets the real one and then the arguments."""
        real = getattr(owner, name)

        @functools.wraps(real)
        def call(*arguments: Any, **options: Any) -> Any:
            return wrapper(real, *arguments, **options)

        self.set(owner, name, call)

    def before(self, owner: object, name: str, act: Callable[..., object]) -> None:
        """`act` gets the positional arguments of each call."""

        def act_and_call(real: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            act(*arguments)
            return real(*arguments, **options)

        self.wrap(owner, name, act_and_call)

    def after(self, owner: object, name: str, act: Callable[..., object]) -> None:
        def call_and_act(real: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
            result = real(*arguments, **options)
            act(*arguments)
            return result

        self.wrap(owner, name, call_and_act)


for_good = Patches()  # in a script's process, which ends with the script
