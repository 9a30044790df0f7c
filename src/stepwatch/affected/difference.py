"""What differs between two snapshots, held against what a benchmark used."""

import functools
import re
from collections.abc import Iterator
from enum import IntEnum
from pathlib import PurePosixPath

from stepwatch.affected.footprint import Footprint, Usages
from stepwatch.affected.mentions import Mentions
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
        self._old, self._new, self._traced = old, new, traced or old
        self.paths = {path for path, _ in old.contents.items() ^ new.contents.items()}
        self._come_or_gone = old.contents.keys() ^ new.contents.keys()
        code = {path for path in self.paths if old.is_python(path) and new.is_python(path)}
        dependencies = set(dependency_files(self.paths))
        self.code = code - dependencies
        self._documents = set(filter(_DOCUMENT.search, self.paths - code))
        self.untraceable = sorted(self.paths - self.code - self._documents)
        self._reach_of = functools.cache(self._stage_reach)
        self._mentions = functools.cache(lambda modules: Mentions(self._traced, modules))
        self._edited_functions = functools.cache(self._find_edited_functions)

    def reach(self, footprint: Footprint | None) -> Reach:
        if not self.paths:
            return Reach.NONE
        if footprint is None:
            return Reach.POSSIBLE
        if found := max(map(self._reach_of, footprint)):
            return found
        return Reach.POSSIBLE if self.untraceable or self._is_near(footprint) else Reach.NONE

    def _stage_reach(self, used: Usages) -> Reach:
        modules = used.modules & self.paths
        edited = {(path, name) for path in modules for name in self._edited_functions(path)}
        if edited & used.functions or used.read & self.paths:
            return Reach.DIRECT
        doubts = (
            used.opaque
            or any(map(self._differs_on_import, modules))
            or any(self._changed_folders(used))
            or self._names_a_document(used)
        )
        return Reach.POSSIBLE if doubts else Reach.NONE

    def _find_edited_functions(self, path: str) -> set[str]:
        old, new = self._old.outline(path), self._new.outline(path)
        return old.edited_in(new) if old and new else set()

    def _differs_on_import(self, path: str) -> bool:
        old, new = self._old.outline(path), self._new.outline(path)
        return not (old and new and old.skeleton == new.skeleton)

    def _changed_folders(self, used: Usages) -> Iterator[str]:
        """Those that gain or lose an entry which it would have noticed."""
        for path in self._come_or_gone:
            looked_at = used.listed | used.searched if path in self.code else used.listed
            for folder in map(str, PurePosixPath(path).parents):
                if folder in looked_at:
                    yield folder
                if folder in self._lasting_folders:
                    break

    @functools.cached_property
    def _lasting_folders(self) -> set[str]:
        def folders(snapshot: Snapshot) -> set[str]:
            inner = {path.rpartition("/")[0] for path in snapshot.contents}
            return inner | {str(above) for each in inner for above in PurePosixPath(each).parents}

        return folders(self._old) & folders(self._new)

    def _names_a_document(self, used: Usages) -> bool:
        names = {PurePosixPath(path).name for path in self._documents}
        outlines = map(self._traced.outline, used.modules if names else ())
        return any(outline and outline.file_names & names for outline in outlines)

    def _is_near(self, footprint: Footprint) -> bool:
        """Whether edited code that it did not run may yet be its own."""
        modules = frozenset[str]().union(*(used.modules for used in footprint))
        unloaded = self.code - modules
        if any(used.built for used in footprint) and not all(map(_TEST.search, unloaded)):
            return True
        edited = [name for path in self.code & modules for name in self._edited_functions(path)]
        if not edited and not unloaded:
            return False
        ran = frozenset[tuple[str, str]]().union(*(used.functions for used in footprint))
        return self._mentions(modules).lead_to(edited, unloaded, ran)
