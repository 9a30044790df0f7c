"""What a benchmark used, by paths from the repository's root."""

import msgspec


class Usages(msgspec.Struct, frozen=True, omit_defaults=True):
    """One stage of a run, such as its imports. Benchmarks often have a stage in common."""

    modules: frozenset[str] = frozenset()  # whose code ran
    functions: frozenset[tuple[str, str]] = frozenset()  # each after its file
    read: frozenset[str] = frozenset()
    probed: frozenset[str] = frozenset()  # looked at without being opened
    listed: frozenset[str] = frozenset()
    searched: frozenset[str] = frozenset()  # the folders in which an import may find a module
    built: bool = False  # it uses a build, which any file may have gone into
    opaque: str = ""  # why it may use anything else too
    skipped: bool = False
    stale: bool = False  # it may have more to it by now
    partial: bool = False  # it is only what the imports, or other cases of its benchmark, used


Footprint = tuple[Usages, ...]
STALE = Usages(stale=True)  # a footprint with this stage sets an order, and leaves nothing out
PARTIAL = Usages(partial=True)
