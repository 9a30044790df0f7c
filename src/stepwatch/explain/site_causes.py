"""Causes that need no profile: the graph breaks, recompilations and collectives that are new."""

import collections
import re
from collections.abc import Mapping, Sequence

from stepwatch.explain.blame import Blame, Location, Roots
from stepwatch.measure.processes.replies import ReportedSite
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.worker.sites import ProjectFiles
from stepwatch.results.comparison import Cause

_MOST_CAUSES = 5
_VALUE = re.compile(r"'[^']*'|\b\d[\d.e+-]*")  # a guard that fails in every step has a new one

_Key = tuple[Location, str]


def site_causes(
    sites: Mapping[str, Sequence[ReportedSite]],
    roots: Mapping[str, Roots],
    project_files: Mapping[str, ProjectFiles],
) -> tuple[Cause, ...]:
    """The sites that grew, with the diff's lines first. Each argument is keyed by side."""
    stacks = {
        side: [
            [(name, line, "") for file, line in site.stack if (name := project_files[side][file])]
            for site in sites.get(side, ())
        ]
        for side in (BASE, HEAD)
    }
    files = {side: {frame[0] for stack in own for frame in stack} for side, own in stacks.items()}
    blame = Blame(roots, files)
    counts = {side: collections.Counter[_Key]() for side in stacks}
    names: dict[_Key, str] = {}
    for side in (HEAD, BASE):
        for site, stack in zip(sites.get(side, ()), stacks[side], strict=True):
            key = (blame.of(side, stack), _VALUE.sub("", site.what))
            counts[side][key] += site.count
            names.setdefault(key, site.what)
    _follow_moved_lines(counts[BASE], counts[HEAD], blame)
    grown = counts[HEAD] - counts[BASE]
    ranked = sorted(grown, key=lambda key: (not key[0].hunk, -grown[key], key))
    causes = []
    for key in ranked[:_MOST_CAUSES]:
        base, head = counts[BASE][key], counts[HEAD][key]
        fields = {"base_count": base, "head_count": head, **blame.cause_fields(key[0])}
        causes.append(Cause(names[key], base, head, 0.0, 0.0, **fields))
    return tuple(causes)


def _follow_moved_lines(
    base: collections.Counter[_Key], head: collections.Counter[_Key], blame: Blame
) -> None:
    """Moves base's counts to head's lines, since an edit does not make an old break new."""
    for (old, what), count in (base - head).items():
        grown = [new for new, kind in head - base if kind == what]
        if grown:
            base[blame.successor(old, grown) or min(grown, key=lambda new: new.hunk), what] += count
            base[old, what] -= count
