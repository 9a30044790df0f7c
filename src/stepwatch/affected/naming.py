"""The files that a benchmark may load later than a short run shows: those that its files name."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from stepwatch.affected.snapshot import Snapshot


@dataclass(frozen=True)
class Named:
    words: frozenset[str]
    anything: bool  # some file loads code by a name that it computes

    def holds_module(self, path: str) -> bool:
        return _known_as(path) in self.words

    def holds_document(self, path: str) -> bool:
        """Whether a string holds the file's name, or only its end, as `f"{name}.md"` does."""
        name = PurePosixPath(path).name
        endings = (name[start:] for start in range(max(name.rfind("."), 0) + 1))
        return not self.words.isdisjoint(endings)


class Naming:
    """Follows names from file to file. A word stands for every file of that name, in any folder."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._files: dict[str, list[str]] = {}
        for path in snapshot.contents:
            self._files.setdefault(_known_as(path), []).append(path)

    def starting_from(self, paths: Iterable[str]) -> Named:
        words, anything = set[str](), False
        waiting = list(paths)
        while waiting:
            path = waiting.pop()
            if outline := self._snapshot.outline(path):
                anything |= outline.loads_anything
                new = outline.words - words
                words |= new
                waiting += [named for word in new for named in self._files.get(word, ())]
            elif path.endswith(".py") and path in self._snapshot.contents:
                anything = True  # a link, or one that this Python cannot parse
        return Named(frozenset(words), anything)


def _known_as(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.name == "__init__.py" else file.name.partition(".")[0]
