"""The exact versions of stepwatch's dependencies, for the jobs that hold a token.

`python -m stepwatch.github.workflows.pins` writes those of the running environment to the file.
"""

from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PINS_FILE = Path(__file__).with_name("pins.txt")


def pinned(name: str) -> str:
    lines = PINS_FILE.read_text(encoding="utf-8").splitlines()
    return next(line for line in lines if line.startswith(f"{name}=="))


def installed_pins() -> str:
    """With setuptools, which builds stepwatch, and without pip, which comes with Python."""
    found, waiting = {"setuptools"}, ["stepwatch"]
    while waiting:
        for needed in map(Requirement, metadata.requires(waiting.pop()) or ()):
            name = canonicalize_name(needed.name)
            if name not in found and (not needed.marker or needed.marker.evaluate({"extra": ""})):
                found.add(name)
                waiting.append(name)
    return "".join(f"{name}=={metadata.version(name)}\n" for name in sorted(found - {"pip"}))


if __name__ == "__main__":
    PINS_FILE.write_text(installed_pins(), encoding="utf-8")
