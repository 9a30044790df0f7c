"""`PYTHONPATH`, whose folders in the working tree must mean those of the commit."""

import os
import re
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

_MISSING = re.compile(r"No module named '(\w+)'")


def python_path() -> list[Path]:
    """The folders of ASV_PYTHONPATH or PYTHONPATH, absolute, since measured code runs elsewhere."""
    text = os.environ.get("ASV_PYTHONPATH", os.environ.get("PYTHONPATH"))
    return [Path(entry).resolve() for entry in text.split(os.pathsep)] if text else []


def as_asv_passes_it(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables without PYTHONPATH, which under asv would lead both sides to one copy."""
    measured = {name: value for name, value in variables.items() if name != "PYTHONPATH"}
    if "ASV_PYTHONPATH" in measured:
        measured["PYTHONPATH"] = measured.pop("ASV_PYTHONPATH")
    return measured


def with_advice(failure: str, variables: Mapping[str, str]) -> str:
    """Says why a module is missing that the user's own Python imports without trouble."""
    if not (missing := _MISSING.search(failure)):
        return failure
    here, passed = Path.cwd(), variables.get("PYTHONPATH", "").split(os.pathsep)
    for entry in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        folder = Path(entry).resolve()
        if str(folder) in passed or not PathFinder.find_spec(missing[1], [str(folder)]):
            continue
        if folder.is_relative_to(here):
            return f"{failure}; if git ignores it in {entry}, pass --link {entry}"
        if not here.is_relative_to(folder):
            return f"{failure}; asv drops PYTHONPATH, so set ASV_PYTHONPATH={folder}"
    return failure
