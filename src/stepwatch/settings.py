"""The settings under the "stepwatch" key of `asv.conf.json`."""

import difflib
from pathlib import PurePosixPath
from typing import Any, get_args, get_origin

import msgspec

from stepwatch.errors import UserError
from stepwatch.quantities import parse_duration_s, parse_fraction


class Fraction(float):
    """Written as 0.02 or "2%"."""


class Seconds(float):
    """Written as 90, "90s" or "1.5m"."""


class Settings(msgspec.Struct, frozen=True):
    threshold: Fraction = Fraction(0.02)
    budget: Seconds = Seconds(120)
    fail_on_inconclusive: bool = False
    one_at_a_time: bool = False
    link: tuple[str, ...] = ()
    build: bool | None = None

    def __post_init__(self) -> None:
        for entry in self.link:
            path = PurePosixPath(entry)
            if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
                raise ValueError(f'"link" takes paths inside the repository, not {entry!r}')


def read_settings(section: object) -> Settings:
    _refuse_unknown_keys(section, Settings, "stepwatch")
    try:
        return msgspec.convert(section, Settings, dec_hook=_read_quantity)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        raise UserError(f"stepwatch{place.rstrip('`')}: {problem}") from None


def _read_quantity(kind: type, value: object) -> float:
    if kind is Fraction:
        return Fraction(parse_fraction(value))
    return Seconds(parse_duration_s(value))


def _refuse_unknown_keys(value: object, kind: Any, place: str) -> None:
    """msgspec can refuse them too, but cannot suggest the key that was meant."""
    if isinstance(value, list) and get_origin(kind) is tuple:
        for index, item in enumerate(value):
            _refuse_unknown_keys(item, get_args(kind)[0], f"{place}[{index}]")
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        known = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        for key, item in value.items():
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                fix = f'Did you mean "{close[0]}"?' if close else f"Use one of {', '.join(known)}."
                raise UserError(f'{place} has no setting "{key}". {fix}')
            _refuse_unknown_keys(item, known[key], f"{place}.{key}")
