"""The words in a change's row, which a template and a script both lay out."""

from typing import NamedTuple

from stepwatch.history.findings import find_command
from stepwatch.history.series_change import SeriesChange
from stepwatch.site import wording


class ChangeText(NamedTuple):
    tone: str
    glyph: str
    size: str  # What this change did by itself.
    levels: str
    is_worse_now: bool
    fate: str
    undone_by: str  # The hash that ends the sentence in `fate`, if any.
    notes: tuple[str, ...]
    reason: str  # Why it failed.
    command: str


def change_text(change: SeriesChange) -> ChangeText:
    return ChangeText(
        wording.tone(change),
        wording.glyph(change),
        wording.size(change),
        wording.levels(change),
        change.is_worse_now,
        _fate(change),
        change.undone_by.hash if change.undone_by else "",
        wording.notes(change),
        wording.failure(change.reason) if change.kind == "failure" else "",
        "" if change.kind == "environment" else find_command(change),
    )


def _fate(change: SeriesChange) -> str:
    if change.is_worse_now:
        still = {"failure": "still fails", "drift": "drift, still worse"}
        return still.get(change.kind, "still worse")
    verdict = wording.verdict(change)
    if change.undone_by:
        ended = {"failure": "fixed by", "environment": "undone at"}
        return f"{verdict}, {ended.get(change.kind, 'undone by')}"
    if change.status == "undone":
        return f"{verdict}, gone since"
    if change.may_be_worse_now:
        return "may still be worse"
    if change.uncertainty == "retired":
        return f"{verdict}, no longer measured"
    return f"{verdict}, not comparable since" if change.uncertainty else verdict
