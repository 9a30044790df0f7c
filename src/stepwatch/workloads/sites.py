"""A count that knows the lines which it comes from, so that a rise in it can be explained."""

import collections
import traceback
from collections.abc import Callable, Iterable
from typing import NamedTuple

Frame = tuple[str, int]  # a file and a line


class CountSite(NamedTuple):
    what: str
    stack: tuple[Frame, ...]  # outermost first


class Counted(int):
    sites: dict[CountSite, int]

    @classmethod
    def of(cls, sites: Iterable[CountSite], total: int | None = None) -> "Counted":
        tally = collections.Counter(sites)
        counted = cls(tally.total() if total is None else total)
        counted.sites = dict(tally)
        return counted

    def with_files(self, rename: Callable[[str], str]) -> "Counted":
        moved = Counted(self)
        moved.sites = {
            CountSite(site.what, tuple((rename(file), line) for file, line in site.stack)): count
            for site, count in self.sites.items()
        }
        return moved


def frames_of(stack: Iterable[traceback.FrameSummary]) -> tuple[Frame, ...]:
    return tuple((frame.filename, frame.lineno or 0) for frame in stack)
