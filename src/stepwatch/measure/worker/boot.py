"""The entry point of every process that we start in a measured environment.

Run as a script it serves `parent` or `worker`. An environment's `.pth` files run it to call `load`.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
import types

PACKAGE = "_stepwatch_worker"


def load(name: str) -> types.ModuleType:
    if PACKAGE not in sys.modules:
        package = types.ModuleType(PACKAGE)
        here = os.path.dirname(os.path.abspath(__file__))  # noqa: PTH100, PTH120
        package.__path__ = [here, os.path.normpath(f"{here}/../..")]  # the latter holds `guard`
        package.__spec__ = importlib.machinery.ModuleSpec(PACKAGE, None, is_package=True)
        sys.modules[PACKAGE] = package
    return importlib.import_module(f"{PACKAGE}.{name}")


if __name__ == "__main__":
    if sys.path and os.path.exists(os.path.join(sys.path[0], "boot.py")):  # noqa: PTH110, PTH118
        del sys.path[0]  # our module names must not shadow the user's
    load("guard.inside").start()
    load(sys.argv[1]).main(int(sys.argv[2]))
elif __name__ == "__mp_main__":  # a spawned child, about to unpickle something of the suite's
    load("guard.inside").start()
    load("imports").pin_as_the_parent_did()
