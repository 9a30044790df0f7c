"""Our records as strict JSON."""

import json

import msgspec


def render_json(record: msgspec.Struct) -> str:
    return json.dumps(msgspec.to_builtins(record), indent=2, allow_nan=False) + "\n"
