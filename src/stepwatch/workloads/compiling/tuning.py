"""Inductor picks kernels by timing them, and caches its pick. Both sides must use the same picks.

Otherwise every pair inherits one draw of luck, which the statistics take for a change. The picks
are keyed by a kernel's source or an operator's inputs, so they hold for any commit.
"""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

GRAPH_CACHES = ("fxgraph", "aotautograd")  # these have the choice of each matmul's kernel built in


def share_tuning(first: Path, second: Path) -> None:
    """Give two cache folders the same picks. Where they disagree, those of `first` stand."""
    if adopt_tuning(first, second):
        for name in GRAPH_CACHES:
            shutil.rmtree(second / name, ignore_errors=True)
    adopt_tuning(second, first)


def adopt_tuning(source: Path, target: Path) -> bool:
    """Copy the picks over those of `target`. Says whether its compiled graphs are now outdated."""
    overruled = False
    for path in (*source.glob("??/*.best_config"), *source.glob("cache/*")):
        twin = target / path.relative_to(source)
        if (theirs := _read(path)) is None or theirs == (own := _read(twin)):
            continue
        if own is not None and path.parent.name == "cache":
            overruled |= _merged(own, theirs) != _merged(theirs, own)
            theirs = _merged(own, theirs)
        _write(twin, theirs)
    return overruled


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(under, dict) or not isinstance(over, dict):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _read(path: Path) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    return None


def _write(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent.parent)
    with os.fdopen(descriptor, "w") as file:
        json.dump(content, file)
    Path(name).replace(path)
