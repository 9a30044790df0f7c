"""Comparing what today's code gives with what a release gave."""

import math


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
