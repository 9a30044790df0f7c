"""Showing a comparison in all the forms that were asked for."""

from pathlib import Path

from stepwatch.files import write_atomically
from stepwatch.measure.comparison import Comparison
from stepwatch.report import html, markdown
from stepwatch.report.json_form import render_json
from stepwatch.report.terminal import make_console, print_comparison


def show_comparison(
    comparison: Comparison,
    *,
    json_file: Path | None = None,
    markdown_file: Path | None = None,
    html_file: Path | None = None,
) -> None:
    try:
        if json_file:
            write_atomically(json_file, render_json(comparison))
        if markdown_file:
            write_atomically(markdown_file, markdown.render_comparison(comparison))
        if html_file:
            write_atomically(html_file, html.render_comparison(comparison))
    finally:  # a full disk must not lose the verdict, nor a closed pipe the files
        print_comparison(comparison, make_console())
