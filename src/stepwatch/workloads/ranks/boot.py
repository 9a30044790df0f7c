"""Starts a rank in a new interpreter, whose path may lead neither to stepwatch nor to the suite."""

import importlib.machinery
import json
import sys
from multiprocessing.connection import Connection
from typing import Any


class _PinnedForRank:
    def __init__(self, parents: dict[str, str]) -> None:
        self._parents = parents

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._parents:
            return None
        # Not through PathFinder: an overlay would send a folder of the working tree to the commit.
        loader = (importlib.machinery.SourceFileLoader, importlib.machinery.SOURCE_SUFFIXES)
        return importlib.machinery.FileFinder(self._parents[name], loader).find_spec(name)


if __name__ == "__main__":
    sys.path[:], pinned, descriptors = json.loads(sys.argv.pop())
    sys.meta_path.insert(0, _PinnedForRank(pinned))
    from stepwatch.workloads.ranks.peer import serve

    serve(None, *map(Connection, descriptors))
