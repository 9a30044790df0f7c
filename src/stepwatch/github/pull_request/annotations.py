"""Marks, in the pull request's diff, on the lines that regressions are blamed on."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from stepwatch.report import wording
from stepwatch.report.causes import Why
from stepwatch.report.plain_text import one_line
from stepwatch.results.comparison import Result
from stepwatch.text import clip

TITLE = "stepwatch blames this line"
_MOST_LINES = 50  # that GitHub takes in one request
_MOST_BENCHMARKS = 5  # on one line
_HUNK = re.compile(r"@@ -[\d,]+ \+(\d+)")


@dataclass(frozen=True)
class BlamedLine:
    path: str
    line: int
    message: str  # GitHub shows it as it is


def blamed_lines(
    results: Iterable[tuple[str, Result]], patch_of: Callable[[str], str | None]
) -> list[BlamedLine]:
    """One for each line that leads a regression's causes. Each result comes with its runner.

    `patch_of` gives a file's diff: empty if it is unchanged, and None if it is too large to list.
    """
    messages: dict[tuple[str, int], list[str]] = {}
    for why, message in _leading_causes(results):
        if line := _line_in_head(why, patch_of(why.file)):
            messages.setdefault((why.file, line), []).append(message)
    return [BlamedLine(*place, _joined(said)) for place, said in messages.items()][:_MOST_LINES]


def _leading_causes(results: Iterable[tuple[str, Result]]) -> Iterator[tuple[Why, str]]:
    for runner, result in results:
        row = wording.line(result)
        if row.causes and (why := row.causes[0].clipped(300)).changed and why.file:
            what = f"{row.name} on {runner}: {row.base} → {row.head} ({row.change})"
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


def _joined(messages: Sequence[str]) -> str:
    text, more = "\n".join(messages[:_MOST_BENCHMARKS]), len(messages) - _MOST_BENCHMARKS
    return f"{text}\nand {more} more" if more > 0 else text
