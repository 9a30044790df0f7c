"""Showing a report in all the forms that were asked for."""

from pathlib import Path

import msgspec

from stepwatch.files import write_atomically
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
    try:
        if json_file:
            write_atomically(json_file, render_json(record))
        if markdown_file:
            write_atomically(markdown_file, markdown.render_page(page))
        if html_file:
            write_atomically(html_file, html.render_page(page))
    finally:  # a full disk must not lose the verdict, nor a closed pipe the files
        print_page(page, make_console())
