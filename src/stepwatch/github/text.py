"""Cutting a report to GitHub's limits. The regressions are the last to go."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from stepwatch.report.markdown import render_page
from stepwatch.report.wording import Line, Page
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import clip, count

MOST_BODY_BYTES = 64_500  # with room for a marker, in a comment, an issue or a check
MOST_SUMMARY_BYTES = 1_000_000
_ALL = 10**9
_MOST_NOTES = 12


@dataclass(frozen=True)
class Cut:
    """How much of a page stays."""

    calm: bool = True  # what is unchanged or skipped
    outputs: int = _ALL
    good_news: bool = True
    explained: int = _ALL  # rows that keep their reasons and causes
    rows: int = _ALL

    def apply(self, page: Page) -> Page:
        if self == Cut():
            return page
        lines = [line for line in page.lines if self._keeps(line)][: self.rows]
        lines = [self._trim(line, place) for place, line in enumerate(lines)]
        notes = [clip(note, 600) for note in page.notes[:_MOST_NOTES]]
        left_out = len(page.lines) - len(lines) + sum(map(len, page.skips.values()))
        notes.append(f"Cut to fit: {count(left_out, 'row')} left out. The run has the full report.")
        facts = [(label, clip(text, 200)) for label, text in page.facts]
        return replace(page, lines=lines, skips={}, notes=notes, facts=facts)

    def _keeps(self, line: Line) -> bool:
        result = line.result
        if line.derived or result.verdict is Verdict.UNCHANGED:
            return self.calm
        return result.is_bad_news or self.good_news

    def _trim(self, line: Line, place: int) -> Line:
        most = 8 if place < self.explained else 0
        return replace(
            line,
            name=clip(line.name, 300),
            base=clip(line.base, 60),
            head=clip(line.head, 60),
            change=clip(line.change, 60),
            interval=clip(line.interval, 120),
            remarks=tuple(clip(text, 400) for text in line.remarks[:most]),
            causes=tuple(why.clipped(300) for why in line.causes[:most]),
            output=line.output[-2000:] if place < self.outputs else "",
        )


def fitted(render: Callable[[Cut], str], most_bytes: int) -> str:
    for cut in _cuts():
        content = render(cut).encode()
        if len(content) <= most_bytes:
            return content.decode()
    # Between blocks, so that no text is let out of its code span.
    return content[:most_bytes].rpartition(b"\n\n")[0].decode()


def fitted_page(page: Page, most_bytes: int) -> str:
    return fitted(lambda cut: render_page(cut.apply(page)), most_bytes)


def _cuts() -> Iterator[Cut]:
    yield Cut()
    yield Cut(calm=False)
    yield Cut(calm=False, outputs=3)
    yield Cut(calm=False, outputs=3, good_news=False)
    bare = Cut(calm=False, outputs=0, good_news=False, explained=3)
    yield replace(bare, explained=20)
    yield bare
    rows = 10_000
    while rows := rows * 9 // 10:
        yield replace(bare, rows=rows)
    yield replace(bare, rows=0)
