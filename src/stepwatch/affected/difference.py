"""What differs between two snapshots, held against what a benchmark used."""

import functools
import re
from enum import IntEnum
from pathlib import PurePosixPath

from stepwatch.affected.footprint import Footprint, Usages
from stepwatch.affected.naming import Naming
from stepwatch.affected.snapshot import Snapshot
from stepwatch.environments.dependencies import dependency_files

# Compiled code can open a file unseen, so any other kind of file counts for every benchmark.
_DOCUMENT = re.compile(
    r"\.(md|mdx|rst|adoc|ipynb|cff)$"
    r"|(^|/)(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE(S|LOG)|CODEOWNERS)(\.txt)?$"
    r"|(^|/)\.(gitignore|mailmap|editorconfig|pre-commit-config\.yaml|readthedocs\.ya?ml)$"
    r"|^\.github/.*\.ya?ml$|^mkdocs\.yml$"
    r"|^docs?/.*\.(png|jpe?g|gif|svg|html|css|js|txt)$"
)
_TEST = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)")


class Reach(IntEnum):
    NONE = 0
    POSSIBLE = 1
    DIRECT = 2  # it runs an edited function, or reads an edited file


class Difference:
    def __init__(self, old: Snapshot, new: Snapshot, traced: Snapshot | None = None) -> None:
        """`traced` holds the files that the footprints were taken on, if `old` does not."""
        self._old, self._new = old, new
        self.paths = {path for path, _ in old.contents.items() ^ new.contents.items()}
        self._come_or_gone = old.contents.keys() ^ new.contents.keys()
        code = {path for path in self.paths if old.is_python(path) and new.is_python(path)}
        dependencies = set(dependency_files(self.paths))
        self.code = code - dependencies
        self._documents = set(filter(_DOCUMENT.search, self.paths - code))
        self.untraceable = sorted(self.paths - self.code - self._documents)
        self._named_by = functools.cache(Naming(traced or old).starting_from)
        self._runs_an_edit = functools.cache(self._find_whether_it_runs_an_edit)
        self._edited_functions = functools.cache(self._find_edited_functions)

    def reach(self, footprint: Footprint | None) -> Reach:
        if not self.paths:
            return Reach.NONE
        if footprint is None:
            return Reach.POSSIBLE
        if any(map(self._runs_an_edit, footprint)):
            return Reach.DIRECT
        if self.untraceable or any(map(self._meets_a_change, footprint)):
            return Reach.POSSIBLE
        return Reach.POSSIBLE if self._may_meet_one_later(footprint) else Reach.NONE

    def _find_whether_it_runs_an_edit(self, used: Usages) -> bool:
        modules = used.modules & self.paths
        edited = {(path, name) for path in modules for name in self._edited_functions(path)}
        return bool(edited & used.functions or used.read & self.paths)

    def _find_edited_functions(self, path: str) -> set[str]:
        old, new = self._old.outline(path), self._new.outline(path)
        return old.edited_in(new) if old and new else set()

    def _meets_a_change(self, used: Usages) -> bool:
        return bool(
            used.opaque
            or (used.modules | used.probed) & self.paths
            or used.probed & self._folders_come_or_gone
            or used.listed & self._folders_around(self._come_or_gone)
            or used.searched & self._folders_around(self._come_or_gone & self.code)
        )

    def _may_meet_one_later(self, footprint: Footprint) -> bool:
        files = frozenset[str]().union(*(used.modules | used.read for used in footprint))
        named = self._named_by(files)
        is_open_ended = named.anything or any(used.built for used in footprint)
        if is_open_ended and not all(map(_TEST.search, self.code)):
            return True
        packages = tuple(f"{path.rpartition('/')[0]}/" for path in files)  # whose data it may be
        return any(map(named.holds_module, self.code)) or any(
            named.holds_document(path) or path.startswith(packages) for path in self._documents
        )

    def _folders_around(self, paths: set[str]) -> set[str]:
        """The folders that gain or lose an entry when these files come or go."""
        around = set()
        for path in paths:
            for folder in map(str, PurePosixPath(path).parents):
                around.add(folder)
                if folder not in self._folders_come_or_gone:
                    break
        return around

    @functools.cached_property
    def _folders_come_or_gone(self) -> set[str]:
        def folders(snapshot: Snapshot) -> set[str]:
            inner = {path.rpartition("/")[0] for path in snapshot.contents}
            return inner | {str(above) for each in inner for above in PurePosixPath(each).parents}

        return folders(self._old) ^ folders(self._new)
