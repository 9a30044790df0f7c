"""What a benchmark's functions name without having called it: the branches that were not taken."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from stepwatch.affected.outline import import_of
from stepwatch.affected.snapshot import Snapshot


class Mentions:
    def __init__(self, snapshot: Snapshot, modules: Iterable[str]) -> None:
        self._mentioned_in: dict[str, list[tuple[str, str]]] = {}
        for path in modules:
            outline = snapshot.outline(path)
            for function in outline.functions if outline else ():
                for name in function.mentions:
                    self._mentioned_in.setdefault(name, []).append((path, function.name))

    def lead_to(
        self, functions: Iterable[str], modules: Iterable[str], ran: Collection[tuple[str, str]]
    ) -> bool:
        """Whether a chain of names runs from a function that `ran` to any of these."""
        # A name that something answered to is taken to mean that, or each `run` would be all.
        seen = {_known_as(function) for _, function in ran}
        waiting = [*map(_known_as, functions), *map(_imported_as, modules)]
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                for place in self._mentioned_in.get(name, ()):
                    if place in ran:
                        return True
                    waiting.append(_known_as(place[1]))
        return False


def _known_as(function: str) -> str:
    """Callers name the class for a method that Python or torch calls on their behalf."""
    *classes, name = function.split(".")
    implicit = name.endswith("__") or name in ("forward", "backward")
    return classes[-1] if classes and implicit else name


def _imported_as(path: str) -> str:
    file = PurePosixPath(path)
    return import_of(file.parent.name if file.stem == "__init__" else file.stem)
