"""The layout of asv's JSON files, for the reader of a whole history and for the writer of one."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from stepwatch.text import decode_json

Json = dict[str, Any]
Combination = tuple[str, ...]

ASV_FORMAT = 2
_MAX_COMBINATIONS = 100_000
# asv's converter insists on these, though no value depends on them.
_OPTIONAL_IN_FORMAT_1: Json = {"params": {}, "python": "", "requirements": {}}


class DamagedError(ValueError):
    """The text is not what asv writes."""


@dataclass(frozen=True)
class Table:
    """A result file. A row follows `columns`, less any nulls at its end."""

    header: Json
    columns: list[str]
    rows: dict[str, list[Any]]  # by benchmark


def decode(stored: bytes) -> Json:
    try:
        text = decode_json(stored)
        try:
            content = msgspec.json.decode(text)
        except msgspec.DecodeError:
            content = json.loads(text)  # Slower, but it reads asv's bare NaN and Infinity.
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise DamagedError("not a JSON object")
    return content


def as_table(content: Json) -> Table:
    """A result file of format 1 or 2, as format 2."""
    if (found := content.get("version", 1)) not in (1, ASV_FORMAT):
        raise DamagedError(f"it has format {found}, and formats 1 and 2 are known")
    try:
        header = _upgraded(content) if found == 1 else dict(content)
        table = Table(header, list(header.pop("result_columns", ())), dict(header.pop("results")))
        if not re.fullmatch("[0-9a-f]{4,64}", header["commit_hash"]):
            raise ValueError(f"{header['commit_hash']!r:.80} is not a commit hash")
    except Exception as error:  # asv's converter raises what it likes
        raise DamagedError(f"it is not an asv result ({error})") from None
    if table.rows and "result" not in table.columns:
        raise DamagedError('"result_columns" names no "result"')
    return table


def _upgraded(content: Json) -> Json:
    from asv.results import Results  # Slow to import, and few histories need it.

    upgraded: Json = Results.update_to_2(_OPTIONAL_IN_FORMAT_1 | content)
    return upgraded


def combinations(params: Sequence[Sequence[str]]) -> list[Combination]:
    """In the order of a row's values."""
    if math.prod(map(len, params)) > _MAX_COMBINATIONS:
        raise DamagedError(f"a benchmark has over {_MAX_COMBINATIONS:,} parameter sets")
    return list(itertools.product(*params))
