"""Handing data to a page's scripts. It travels as scripts, since `fetch` fails from file://."""

import hashlib
from collections.abc import Hashable
from typing import Generic, TypeVar

import msgspec
from markupsafe import Markup

T = TypeVar("T", bound=Hashable)


def script_json(data: object) -> Markup:
    """JSON that cannot end the <script> that holds it. NaN becomes null."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


def data_script(name: str, data: object) -> bytes:
    """A script that puts `data` in site.js's `received` under `name`."""
    return b"received.set(%b, %b);\n" % (msgspec.json.encode(name), msgspec.json.encode(data))


def digest_of(data: object) -> str:
    """For a file's name. A page from an earlier publish then never reads a later one's data."""
    return hashlib.sha256(msgspec.msgpack.encode(data)).hexdigest()[:16]


class Numbering(Generic[T]):
    """Numbers for values that repeat, so that each is sent once."""

    def __init__(self) -> None:
        self._numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    @property
    def values(self) -> list[T]:
        return list(self._numbers)
