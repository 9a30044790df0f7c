"""As in asv, measured code gets no `PYTHONPATH`, which could lead both sides to one copy."""

import os
import re
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

_MISSING = re.compile(r"No module named '(\w+)'")


def with_measured_path(variables: Mapping[str, str]) -> dict[str, str]:
    measured = {name: value for name, value in variables.items() if name != "PYTHONPATH"}
    if "ASV_PYTHONPATH" in measured:
        measured["PYTHONPATH"] = measured.pop("ASV_PYTHONPATH")
    return measured


def with_advice(failure: str) -> str:
    """Says why a module is missing that the user's own Python imports without trouble."""
    if not (missing := _MISSING.search(failure)):
        return failure
    here = Path.cwd()
    for entry in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        folder = Path(entry).resolve()
        is_the_project = folder.is_relative_to(here) or here.is_relative_to(folder)
        if not is_the_project and PathFinder.find_spec(missing[1], [str(folder)]):
            return f"{failure}; benchmarks do not get PYTHONPATH, so set ASV_PYTHONPATH={folder}"
    return failure
