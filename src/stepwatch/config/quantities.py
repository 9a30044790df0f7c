"""Fractions and durations, as people write them."""

import math
import re
from collections.abc import Callable

from stepwatch.errors import UserError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_SECONDS_IN = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}


class Fraction(float):
    """Written as 0.02 or "2%"."""


class Seconds(float):
    """Written as 90, "90s" or "1.5m"."""


class SecondsOrZero(float):
    """Written as a duration, or as 0."""


def parse_fraction(value: object) -> float:
    """Read `0.02` or `2%`. Raises ValueError with the likely fix."""
    match = re.fullmatch(rf"({_NUMBER})\s*(%?)", str(value).strip().lower())
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f"{value!r} is not a fraction of 0 or more; write 0.02 or 2%")
    number = float(match[1])
    if match[2]:
        return number / 100
    if number >= 1:
        raise ValueError(
            f"{number:g} could mean {number:g}% or {number * 100:g}%; write the one you mean, "
            f'as in "{number:g}%"'
        )
    return number


def parse_fraction_or_none(value: object) -> float:
    """`null` and `none` ask for no limit, which is an infinite one."""
    return math.inf if str(value).strip().lower() in ("null", "none") else parse_fraction(value)


def parse_duration_s(value: object) -> float:
    """Read `90`, `90s`, `1.5m` or `2h` as seconds. Raises ValueError with the likely fix."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in _SECONDS_IN or not 0 < float(match[1]) < math.inf:
        raise ValueError(f"{value!r} is not a positive duration; write 90, 90s, 1.5m or 2h")
    return float(match[1]) * _SECONDS_IN[match[2]]


def parse_duration_or_zero_s(value: object) -> float:
    is_zero = re.fullmatch(r"0+(\.0*)?\s*[a-z]*", str(value).strip().lower())
    return 0.0 if is_zero else parse_duration_s(value)


def read_option(name: str, value: object, parse: Callable[[object], float]) -> float | None:
    """A flag or an argument, where None means that it was not given."""
    try:
        return None if value is None else parse(value)
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None
