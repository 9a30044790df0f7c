"""Showing a report in all the forms that were asked for."""

from pathlib import Path

import msgspec

from stepwatch.outputs import write_outputs
from stepwatch.report import html, markdown
from stepwatch.report.json_form import render_json
from stepwatch.report.terminal import make_console, print_page
from stepwatch.report.wording import Page


def show(
    record: msgspec.Struct,
    page: Page,
    *,
    json_file: Path | None = None,
    markdown_file: Path | None = None,
    html_file: Path | None = None,
) -> None:
    outputs = [
        (json_file, lambda: render_json(record)),
        (markdown_file, lambda: markdown.render_page(page)),
        (html_file, lambda: html.render_page(page)),
    ]
    write_outputs(outputs, lambda stream: print_page(page, make_console(stream)))
