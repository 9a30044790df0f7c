"""Marks, in the pull request's diff, on the lines that regressions are blamed on."""

import re
from collections.abc import Iterator, Sequence

from stepwatch.github.api import Api, ApiError
from stepwatch.github.pull_request import files
from stepwatch.github.pull_request.outcome import Outcome
from stepwatch.report import wording
from stepwatch.report.causes import Why
from stepwatch.report.plain_text import one_line
from stepwatch.text import clip

Annotation = dict[str, str | int]

_MOST_LINES = 50  # that GitHub takes in one request
_MOST_BENCHMARKS = 5  # on one line
_HUNK = re.compile(r"@@ -[\d,]+ \+(\d+)")


def blamed_lines(api: Api, number: int | None, outcome: Outcome) -> list[Annotation]:
    """One for each line that leads a regression's causes. GitHub shows their text as it is."""
    blamed = [] if outcome.is_waiting else list(_leading_causes(outcome))
    if number is None or not blamed:
        return []
    try:
        patches = {file.filename: file.patch for file in files.changed_files(api, number)}
    except ApiError:
        return []  # the comment still names the lines
    messages: dict[tuple[str, int], list[str]] = {}
    for why, message in blamed:
        if why.file in patches and (line := _line_in_head(why, patches[why.file])):
            messages.setdefault((why.file, line), []).append(message)
    return [_annotation(*place, said) for place, said in messages.items()][:_MOST_LINES]


def _leading_causes(outcome: Outcome) -> Iterator[tuple[Why, str]]:
    for each in outcome.runners:
        for row in map(wording.line, each.comparison.findings if each.comparison else ()):
            if row.causes and (why := row.causes[0].clipped(300)).changed:
                what = f"{row.name} on {each.runner.name}: {row.base} → {row.head} ({row.change})"
                yield why, "\n  ".join([clip(what, 500), *why.items])


def _line_in_head(why: Why, patch: str | None) -> int | None:
    """The test merge was measured, in which the base branch's edits may have moved the line."""
    if patch is None:
        return why.line if why.line > 0 else None
    same, line = [], 0
    for text in patch.split("\n"):
        if hunk := _HUNK.match(text):
            line = int(hunk[1])
        elif not text.startswith(("-", "\\")):
            if one_line(text[1:].strip()).startswith(why.source.removesuffix("…")):
                same.append((not text.startswith("+"), abs(line - why.line), line))
            line += 1
    return min(same)[-1] if same else None


def _annotation(path: str, line: int, messages: Sequence[str]) -> Annotation:
    more = len(messages) - _MOST_BENCHMARKS
    return {
        "path": path,
        "start_line": line,
        "end_line": line,
        # Not a failure: an annotation cannot be taken back once the slowdown is accepted.
        "annotation_level": "warning",
        "title": "stepwatch blames this line",
        "message": "\n".join([*messages[:_MOST_BENCHMARKS], *[f"and {more} more"] * (more > 0)]),
    }
