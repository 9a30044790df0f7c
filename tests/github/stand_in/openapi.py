"""Holds every exchange with the stand-in to GitHub's own description of its API.

The description is not in this repository. STEPWATCH_OPENAPI names a copy: the file
generated/api.github.com.json of the npm package @octokit/openapi.
"""

import functools
import json
import os
from pathlib import Path

_TYPES = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


@functools.cache
def _description():
    path = os.environ.get("STEPWATCH_OPENAPI")
    return json.loads(Path(path).read_bytes()) if path else None


def violations(method, template, query, body, reply):
    if not _description():
        return []
    place = f"{method} {template}"
    methods = _description()["paths"].get(f"/repos/{{owner}}/{{repo}}/{template}".rstrip("/"), {})
    if not (operation := methods.get(method.lower())):
        return [f"{place}: no such route"]
    known = {_followed(each)["name"] for each in operation["parameters"]}
    found = [f"{place}: no parameter {name}" for name in query if name not in known]
    if body:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        found += _mismatches(body, schema, f"{place} request")
        found += [f"{place} lacks {key}" for key in schema.get("required", ()) if key not in body]
    if (response := operation["responses"].get(str(reply.status))) is None:
        return [*found, f"{place}: no status {reply.status}"]
    if content := _followed(response).get("content"):
        found += _mismatches(reply.body, content["application/json"]["schema"], f"{place} reply")
    return found


def _followed(node):
    if "$ref" not in node:
        return node
    return _followed(functools.reduce(dict.get, node["$ref"].split("/")[1:], _description()))


def _mismatches(value, schema, place):
    """The stand-in may leave a field out, but may not invent one or change its type."""
    schema = _followed(schema)
    if value is None:
        return [] if schema.get("nullable") else [f"{place} is never null"]
    if "allOf" in schema:
        fields = [_followed(each).get("properties", {}).items() for each in schema["allOf"]]
        schema = {"properties": {key: field for each in fields for key, field in each}}
    choices = schema.get("oneOf") or schema.get("anyOf")
    if choices and "properties" not in schema:
        return min((_mismatches(value, choice, place) for choice in choices), key=len)
    if not isinstance(value, _TYPES.get(schema.get("type"), object)):
        return [f"{place} is a {schema['type']}"]
    if value not in schema.get("enum", [value]):
        return [f"{place} is never {value!r}"]
    if isinstance(value, list):
        return [each for item in value for each in _mismatches(item, schema["items"], place)]
    found = []
    for key, item in value.items() if isinstance(value, dict) else ():
        field = schema.get("properties", {}).get(key)
        found += _mismatches(item, field, f"{place}.{key}") if field else [f"{place} has no {key}"]
    return found
