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
        tuple(filter(None, (*wording.notes(change), wording.origin(change)))),
        wording.why_it_fails(change),
        "" if change.kind == "environment" else find_command(change),
    )


def _fate(change: SeriesChange) -> str:
    if change.is_worse_now:
        still = {"failure": "still fails", "drift": "drift, still worse"}
        return still.get(change.kind, "still worse")
    verdict = wording.verdict(change)
    if upgrade := wording.undone_by_environment(change):
        return f"{verdict}, undone by {upgrade} at"
    if change.undone_by:
        ended = "undone at" if change.is_machine_speed else "undone by"
        return f"{verdict}, {'fixed by' if change.kind == 'failure' else ended}"
    if change.status == "undone":
        return f"{verdict}, gone since"
    if change.may_be_worse_now:
        return "may still be worse"
    if change.uncertainty == "retired":
        return f"{verdict}, no longer measured"
    return f"{verdict}, not comparable since" if change.uncertainty else verdict
