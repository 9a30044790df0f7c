"""Names for a benchmark's parameters that are the same in every process."""

from __future__ import annotations

import collections
import dataclasses
import enum
import hashlib
import re
from typing import Any

_ADDRESS = re.compile(r"( at |@)0x[0-9a-fA-F]{6,}| id='\d{6,}'")  # the last is a mock's


def stable_names(values: list[Any], names: list[str]) -> list[str]:
    """The names of one axis: asv's own, unless they would differ from one process to the next."""
    steadied = [_steadied(value, name) for value, name in zip(values, names)]
    counts, seen = collections.Counter(steadied), collections.Counter[str]()
    numbered = []
    for name, original in zip(steadied, names):
        alike = counts[name] > 1 and name != original
        numbered.append(f"{name} ({seen[name]})" if alike else name)  # as asv numbers them
        seen[name] += 1
    return numbered


def spellings(value: Any) -> list[str]:
    """Digests of a value: whole, by its objects' attributes, and by those objects' types alone."""
    inside = _plain(value, opens=True)
    texts = (_steadied(value, repr(value)) + inside, inside, _plain(value))
    return [hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16] for text in texts]


def _plain(value: Any, depth: int = 4, opens: bool = False) -> str:
    if value is None or isinstance(value, (str, bytes, int, float, enum.Enum, range)):
        return repr(value)
    if is_record(value):
        return type(value).__name__ + _plain(_given_fields(value), depth, opens)
    if depth and isinstance(value, (dict, list, tuple, set, frozenset)):
        parts = value.items() if isinstance(value, dict) else value
        spelled = [_plain(part, depth - 1, opens) for part in parts]
        return str(spelled if isinstance(value, (list, tuple)) else sorted(spelled))
    own = getattr(value, "__dict__", None) if opens and depth else None
    inside = _plain({k: v for k, v in own.items() if k[:1] != "_"}) if type(own) is dict else ""
    return f"{type(value).__name__}{getattr(value, 'shape', '')}{inside}"


def _given_fields(record: Any) -> dict[str, Any]:
    """Those that are not at their defaults, which a commit may add to or change."""
    if isinstance(record, tuple):
        names, defaults = record._fields, record._field_defaults  # type: ignore[attr-defined]
    else:
        defaults = {each.name: _default(each) for each in dataclasses.fields(record) if each.init}
        names = list(defaults)
    values = {name: getattr(record, name, None) for name in names}
    return {k: v for k, v in values.items() if k not in defaults or repr(v) != repr(defaults[k])}


def _default(field: dataclasses.Field[Any]) -> Any:
    try:
        return field.default_factory() if callable(field.default_factory) else field.default
    except Exception:  # then a value was given
        return dataclasses.MISSING


def is_record(value: Any) -> bool:
    """Whether it is an instance of a dataclass or of a named tuple."""
    return not isinstance(value, enum.Enum) and (
        dataclasses.is_dataclass(type(value)) or hasattr(type(value), "_field_defaults")
    )


def _steadied(value: Any, name: str) -> str:
    if isinstance(value, (str, bytes)):
        return name
    for unordered in _sets_in(value):
        members = [repr(member) for member in unordered]
        name = name.replace(f"{{{', '.join(members)}}}", f"{{{', '.join(sorted(members))}}}")
    return _ADDRESS.sub("", name)


def _sets_in(value: Any, depth: int = 3) -> list[Any]:
    """The sets whose order changes with the hash seed, which that of numbers does not."""
    if isinstance(value, (set, frozenset)):
        return [] if all(isinstance(member, (int, float)) for member in value) else [value]
    inner = value.values() if isinstance(value, dict) else value
    if not depth or not isinstance(value, (dict, list, tuple)):
        return []
    return [found for item in inner for found in _sets_in(item, depth - 1)]
