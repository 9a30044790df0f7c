"""Comparing what today's code gives with what a release gave."""

import math
import re

# Their keys are data, which depends on the machine or on its noise.
_MAPPINGS = re.compile(r"(versions|subjects|thresholds|tolerances|unknown|settings)$")
# Whether these have a value also depends on the machine or on its noise.
_SOMETIMES_NULL = re.compile(r"\.(offset|simulated_as|driver)$")


def lost(released, today, path="$"):
    """Where `today` lacks or alters a value. It may have more fields, but not more items."""
    if isinstance(released, dict) and isinstance(today, dict):
        missing = [f"{path}.{key} is gone" for key in released if key not in today]
        shared = (key for key in released if key in today)
        return missing + [x for k in shared for x in lost(released[k], today[k], f"{path}.{k}")]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        pairs = enumerate(zip(released, today, strict=True))
        return [line for index, pair in pairs for line in lost(*pair, f"{path}[{index}]")]
    # Another numpy may round a derived figure differently.
    is_close = type(released) is type(today) is float and math.isclose(released, today)
    return [] if is_close or released == today else [f"{path} was {released!r}, and is {today!r}"]


def json_fields(document):
    """Each path in the document, with the types found there."""
    types = {}

    def visit(value, path):
        types.setdefault(path, set()).add("null" if value is None else type(value).__name__)
        if isinstance(value, dict) and not _MAPPINGS.search(path):
            for key, item in value.items():
                visit(item, f"{path}.{key}")
        elif isinstance(value, list):
            # A list of names or notes may be empty in another run. A list of records may not.
            for item in (item for item in value if not isinstance(item, str)):
                visit(item, f"{path}[]")

    visit(document, "$")
    return {path: sorted(found) for path, found in types.items()}


def broken_fields(released, today):
    """Where a program that reads the `released` fields would fail on those of `today`."""
    return [
        f"{path} was {types}, and is {today.get(path, 'gone')}"
        for path, types in released.items()
        if path not in today or not _has_same_type(path, {*types}, {*today[path]})
    ]


def _has_same_type(path, released, today):
    if _SOMETIMES_NULL.search(path):
        released, today = released - {"null"}, today - {"null"}
    if released <= {"null"}:
        return True  # the release gave no example of its type
    allowed = released | {"int"} if "float" in released else released
    return today <= allowed and today != {"null"}
