"""The process in which `init` tries the repository's code. It runs in the project's Python."""

import importlib
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any


def _lineage(module: str) -> list[str]:
    """The packages around it, from the outermost, and then itself."""
    return list(itertools.accumulate(module.split("."), "{}.{}".format))


def _main(roots: list[str], modules: list[str], used: list[str], report: str) -> None:
    """Saves as it goes, because any import may hang or end the process."""
    found: dict[str, Any] = {"imported": [], "failed": {}, "rejected": {}}

    def save(doing: str | None = None) -> None:
        found["unfinished"] = doing
        Path(f"{report}.new").write_text(json.dumps(found))
        Path(f"{report}.new").replace(report)

    first_site = next((i for i, p in enumerate(sys.path) if "-packages" in p), len(sys.path))
    sys.path[first_site:first_site] = roots  # as in an overlay
    for name in modules:
        if any(package in found["failed"] for package in _lineage(name)):
            continue
        save(f"importing {name}")
        try:
            # A package that fails leaves behind modules that no new process could import.
            for reached in _lineage(name):
                module = importlib.import_module(reached)
            origin = Path(module.__file__ or "")
            if not any(origin.is_relative_to(root) for root in roots):
                raise ImportError(f"that name belongs to {origin}")
        except BaseException as error:
            found["failed"][reached] = f"{type(error).__name__}: {error}"
        else:
            found["imported"].append(name)
    save()
    if "torch" in sys.modules:
        from stepwatch.init.model_guess import guess_train_step

        tops = {name.partition(".")[0] for name in found["imported"]}
        own = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        own = [name for name in own if all(map(sys.modules.get, _lineage(name)))]
        found["train_step"] = guess_train_step(own, used, found["rejected"], save)
        save()


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
    os._exit(0)  # the imported code may have left threads
