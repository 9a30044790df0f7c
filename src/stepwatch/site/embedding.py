"""Handing data to a page's scripts. It travels as scripts, since `fetch` fails from file://."""

import hashlib
from collections.abc import Hashable
from typing import Generic, TypeVar

import msgspec
import numpy as np
from markupsafe import Markup

from stepwatch.history.storage.columns import Integers

T = TypeVar("T", bound=Hashable)


def to_json(data: object) -> bytes:
    """JSON in which NaN is null. Long columns should be arrays, which are not searched for text."""
    return msgspec.json.encode(_spelled_out(data), enc_hook=np.ndarray.tolist)


def script_json(data: object) -> Markup:
    """JSON that cannot end the <script> that holds it."""
    return Markup(to_json(data).decode().replace("<", "\\u003c"))


def data_script(name: str, data: object) -> bytes:
    """A script that puts `data` in site.js's `received` under `name`."""
    return b"received.set(%b, %b);\n" % (to_json(name), to_json(data))


def digest_of(data: object) -> str:
    """A part of a file's name, so that a page never reads the data of a later publish."""
    return hashlib.sha256(to_json(data)).hexdigest()[:16]


def run_starts(labels: Integers) -> list[int]:
    """The index at which each run of equal labels begins."""
    return [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]


def _spelled_out(data: object) -> object:
    """msgspec refuses a name that is not UTF-8, and `json` is too slow for a history's numbers."""
    if isinstance(data, str):
        return data.encode(errors="backslashreplace").decode()
    if isinstance(data, dict):
        return {key: _spelled_out(value) for key, value in data.items()}
    return list(map(_spelled_out, data)) if isinstance(data, list | tuple) else data


class Numbering(Generic[T]):
    """Numbers for values that repeat, so that each is sent once."""

    def __init__(self) -> None:
        self._numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    @property
    def values(self) -> list[T]:
        return list(self._numbers)
