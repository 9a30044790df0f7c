"""What a measuring job hands to the report. Whoever reads one must take it for untrusted."""

import json
import re
from typing import Literal

import msgspec

from stepwatch.report import html, wording
from stepwatch.report.json_form import render_json
from stepwatch.results.comparison import Comparison

FILE_NAME = "part.json"
MOST_BYTES = 16 * 2**20
_HASH = re.compile(r"[0-9a-f]{40,64}")


class PartFile(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    part: str
    head: str  # the pull request's, not the test merge
    comparison: Comparison | None = None  # None with no error: a shard with no benchmark left
    error: str | None = None
    only: str | None = None  # the pattern of `/stepwatch run`, where the rest was left out


def parse_untrusted(content: bytes, part: str, head: str) -> PartFile:
    """Raises ValueError with the reason."""
    try:
        found = msgspec.convert(json.loads(content), PartFile)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if (found.part, found.head) != (part, head):
        raise ValueError("it belongs to another commit or runner")
    if found.comparison:
        _check(found.comparison)
    return found


def _check(comparison: Comparison) -> None:
    if not (_HASH.fullmatch(comparison.base) and _HASH.fullmatch(comparison.head)):
        raise ValueError("its commits are not hashes")
    if not comparison.results:
        raise ValueError("it holds no results")
    try:
        render_json(comparison)  # refuses NaN and infinity
        html.render_page(wording.page(comparison))
    except (ArithmeticError, ValueError):
        raise ValueError("its figures are impossible") from None
