"""A comparison as GitHub-flavoured Markdown.

Whatever came from a repository or a benchmark is set as code, where it can mention nobody, link
nowhere and break no table.
"""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from stepwatch.report.causes import Why
from stepwatch.report.plain_text import one_line
from stepwatch.report.wording import GATE_MARK, Line, Page

_HEADINGS = (
    "| Verdict | Benchmark | Base | Head | Change | 95% interval |\n|---|---|--:|--:|--:|---|"
)


def code(text: str, *, in_table: bool = False) -> str:
    text = one_line(text)
    fence = "`" * (_longest_backticks(text) + 1)
    padding = " " if text.strip(" `") != text or not text else ""
    return fence + padding + (text.replace("|", "\\|") if in_table else text) + padding + fence


def code_block(text: str) -> str:
    fence = "`" * max(3, _longest_backticks(text) + 1)
    return f"{fence}text\n{text}\n{fence}"


def folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def render_page(page: Page) -> str:
    news, calm = page.split()
    blocks = [f"### {page.headline}", table(news), *details(news, page.repository_url)]
    blocks += [f"> **Note:** {code(note)}" for note in page.notes]
    if calm:
        unchanged = sum(not line.derived for line in calm)
        blocks.append(folded(f"{unchanged} unchanged", "\n\n".join([table(calm), *details(calm)])))
    if skips := page.skips:
        listed = (f"- {code(why)}: {', '.join(map(code, names))}" for why, names in skips.items())
        blocks.append(folded(f"{sum(map(len, skips.values()))} skipped", "\n".join(listed)))
    blocks.append(fact_list(page.facts))
    if page.reproduce:
        blocks += ["To reproduce this:", code_block(page.reproduce)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def fact_list(facts: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {label}: {code(text)}" for label, text in facts)


def table(lines: Sequence[Line]) -> str:
    return "\n".join([_HEADINGS, *map(_row, lines)]) if lines else ""


def details(lines: Iterable[Line], repository_url: str = "") -> list[str]:
    """The reasons, causes and errors that do not fit in the table."""
    blocks = []
    shown: set[str] = set()
    for line in lines:
        items = [f"- {code(remark)}" for remark in line.remarks]
        source_url = (
            repository_url and line.commit and f"{repository_url}/blob/{quote(line.commit)}"
        )
        items += [_why(why, source_url) for why in line.causes]
        if items:
            blocks.append("\n".join([f"**{code(line.name)}**", "", *items]))
        if line.output and line.output not in shown:
            shown.add(line.output)
            blocks.append(folded("Output", code_block(line.output)))
    return blocks


def line_url(why: Why, source_url: str) -> str:
    """The address of a cause's line. Empty if it has none inside the repository."""
    if not (why.file and source_url) or ".." in why.file.split("/"):
        return ""
    return f"{source_url}/{quote(why.file, errors='replace')}#L{why.line}"


def _why(why: Why, source_url: str) -> str:
    if not why.heading:
        return "\n".join(f"- why: {code(item)}" for item in why.items)
    place = code(why.place) if why.place else ""
    if url := line_url(why, source_url):
        # A bracket would end the link's text early in some renderers, even inside code.
        text = "the line" if re.search(r"[][]", why.place) else place
        place = f"[{text}]({url})"
    module = f"in {code(why.module)}" if why.module else ""
    heading = ", ".join(filter(None, (place, "**changed**" if why.changed else "", module)))
    source = f": {code(why.source)}" if why.source else ""
    return "\n".join([f"- why: {heading}{source}", *(f"  - {code(item)}" for item in why.items)])


def _row(line: Line) -> str:
    name = code(line.name, in_table=True)
    verdict = f"**{line.verdict}**, {GATE_MARK}" if line.result.fails_gate else line.verdict
    figures = (line.base, line.head, line.change, line.interval)
    cells = [
        *(("", f"└ {name}") if line.derived else (verdict, name)),
        *(text if _is_plain(text) else code(text, in_table=True) for text in figures),
    ]
    return f"| {' | '.join(cells)} |"


def _is_plain(figure: str) -> bool:
    """A figure ends in its unit, which is the benchmark's own text."""
    return not re.search(r"[^-+×–µ%/ ,a-zA-Z\d.]|\.(?!\d)|[a-zA-Z]-\d{3}", figure)


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
