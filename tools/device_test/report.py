"""The report is Markdown, written a line at a time so that an interrupted run keeps its part."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    text: str
    failed: bool = False


def row(*cells: object, failed: bool = False) -> Line:
    return Line(f"| {'**Failed:** ' * failed}{' | '.join(map(str, cells))} |", failed)


def table(title: str, *headings: str) -> Line:
    return Line(f"\n## {title}\n\n{row(*headings).text}\n{row(*['---'] * len(headings)).text}")
