"""Where compiled modules go, so that each worker need not compile the suite and the project."""

from __future__ import annotations

import importlib.machinery
import os
import sys
from pathlib import Path
from typing import Any


def keep(suite: str, checkout: str, scratch: str) -> None:
    """The suite is the user's folder, so its bytecode goes to `scratch`.

    Container images often turn bytecode off. The checkout then gets it under another name: a
    benchmark's subprocess must not find on one side what it may not write on the other.
    """
    loader: Any = importlib.machinery.SourceFileLoader
    read, write, turned_off = loader.get_data, loader.set_data, sys.dont_write_bytecode

    def place(path: Any) -> Any:
        if isinstance(path, str) and path.endswith(".pyc") and "/__pycache__/" in path:
            if path.startswith(checkout + os.sep):
                return f"{path}-of-worker" if turned_off else path
            if path.startswith(suite + os.sep):
                return f"{scratch}/bytecode{path[len(suite) :]}"
        return path

    def write_if_allowed(self: Any, path: str, data: bytes, **options: Any) -> None:
        real = Path(place(path)).resolve()  # a checkout's links lead back to the working tree
        ours = any(real.is_relative_to(Path(folder).resolve()) for folder in (checkout, scratch))
        if ours or not turned_off:
            write(self, place(path), data, **options)

    loader.get_data = lambda self, path: read(self, place(path))
    loader.set_data = write_if_allowed
    sys.dont_write_bytecode = False
