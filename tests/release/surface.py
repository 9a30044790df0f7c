"""The public surface as plain data, and what later code has broken of it."""

import dataclasses
import enum
import importlib
import inspect
import json
import re
import typing
from pathlib import Path

import msgspec
import typer

import stepwatch
from stepwatch.cli.app import app
from tests.release import internals
from tests.release.project import read_json

MODULES = ("stepwatch", "stepwatch.workloads", "stepwatch.backends")
_INTERNAL_VARIABLES = {"STEPWATCH_TASK"}
# Their keys are data, which depends on the machine or on its noise.
_MAPPINGS = re.compile(r"(versions|subjects|thresholds|tolerances|unknown|suggestion\.settings)$")
# Whether these have a value also depends on the machine or on its noise.
_SOMETIMES_NULL = re.compile(r"\.(offset|simulated_as|driver)$")


def surface(folder):
    """By section, each public name with what callers rely on. A `/` leads to a name's parts.

    It describes the imported stepwatch, and whatever that wrote to `folder`: the JSON files in
    `reports/`.
    """
    sections = {
        "commands": _command(typer.main.get_command(app), "stepwatch"),
        "variables": _variables(),
        "settings": _settings(),
        "python": _python(),
    }
    for path in sorted(folder.glob("reports/*.json")):
        sections[path.name] = json_fields(read_json(path))
    return json.loads(json.dumps({name: dict(entries) for name, entries in sections.items()}))


def breaks(released, today):
    """One line for each way in which a section would fail a caller. Additions are allowed."""
    found = []
    for name, entry in released.items():
        if name not in today:
            found.append(f"{name} is gone")
            continue
        for key, value in entry.items():
            now = today[name].get(key, "nothing")
            if not _is_compatible(name, key, value, now):
                found.append(f"{name}: {key} was {value!r}, and is {now!r}")
    for name, entry in today.items():
        is_demanded = entry.get("required") and not released.get(name, {}).get("required")
        if is_demanded and name.rpartition("/")[0] in released:
            found.append(f"{name} is newly required")
    return found


def _is_compatible(name, key, released, today):
    if key == "required":
        return True  # what was required may become optional
    if key != "types":
        return today == released
    if _SOMETIMES_NULL.search(name):
        released, today = ({*types} - {"null"} for types in (released, today))
    allowed = {*released, "int"} if "float" in released else {*released}
    if allowed <= {"null"}:
        return True  # the release gave no example of its type
    return {*today} <= allowed and {*today} != {"null"}


def _default(value, required):
    return {"required": True} if required else {"default": _plain(value)}


def _plain(value):
    """Without the names of our own classes, which may change."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Path):
        return value.as_posix()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, typing.Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value if isinstance(value, str | int | float | None) else repr(value)


def _command(command, path):
    yield path, {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        shown = (argument.metavar or argument.name).strip("[]").upper()
        entry = {"position": position, "values": argument.nargs}
        yield f"{path}/{shown}", entry | _default(argument.default, argument.required)
    for option in (each for each in command.params if each not in arguments):
        entry = {"values": 0 if option.is_flag else option.nargs}
        entry |= {"repeats": True} if option.multiple else {}
        if option.expose_value:  # the others are typer's own, and so are their defaults
            entry |= _default(option.default, option.required)
        variables = [option.envvar] if isinstance(option.envvar, str) else option.envvar or []
        others = [flag for flag in option.opts if not flag.startswith("--")]
        others += [f"not {flag}" for flag in option.secondary_opts]
        others += [f"${name}" for name in variables]
        # Under each long name, so that a flag may gain a new one and keep the old.
        for flag in (flag for flag in option.opts if flag.startswith("--")):
            yield f"{path}/{flag}", entry
            yield from ((f"{path}/{flag}/{other}", {}) for other in others)
    for name, child in getattr(command, "commands", {}).items():
        if not child.hidden:  # stepwatch alone calls those
            yield from _command(child, f"{path} {name}")


def _variables():
    sources = (path.read_bytes() for path in Path(stepwatch.__file__).parent.rglob("*.py"))
    names = {name.decode() for text in sources for name in re.findall(rb'"(STEPWATCH_\w+)"', text)}
    return {name: {} for name in sorted(names - _INTERNAL_VARIABLES)}


def _settings():
    yield "asv.conf.json", {}
    yield from _keys(internals.asv_keys(), "asv.conf.json")
    yield "asv.conf.json/stepwatch", {}
    yield from _keys(internals.settings(), "asv.conf.json/stepwatch")


def _keys(record, path):
    for field in msgspec.structs.fields(record):
        name = f"{path}/{field.encode_name}"
        made = field.default_factory is not msgspec.NODEFAULT
        default = field.default_factory() if made else field.default
        is_section = isinstance(default, msgspec.Struct)
        yield name, {} if is_section else _default(default, field.required)
        for inner in _records_in(field.type):
            yield from _keys(inner, name)


def _records_in(hint):
    return [kind for kind in (hint, *typing.get_args(hint)) if _is_record(kind)]


def _is_record(kind):
    is_class = isinstance(kind, type)
    return is_class and (issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind))


def _python():
    modules = [importlib.import_module(name) for name in MODULES]
    exported = [(module, name) for module in modules for name in module.__all__]
    classes = [(n, getattr(m, n)) for m, n in exported if inspect.isclass(getattr(m, n))]
    workloads = stepwatch.workloads
    for module, name in exported:
        path, value = f"{module.__name__}.{name}", getattr(module, name)
        if not inspect.isclass(value):
            yield from _member(value, path)
        elif module is not workloads and issubclass(value, workloads.Workload):
            yield path, {"same as in stepwatch.workloads": value is getattr(workloads, name, None)}
        else:
            yield from _class(value, path, classes)
    yield "stepwatch.asv_plugin", {}
    for value in vars(importlib.import_module("stepwatch.asv_plugin")).values():
        if inspect.isclass(value) and (tool := getattr(value, "tool_name", None)):
            yield f"stepwatch.asv_plugin/environment type {tool}", {}


def _member(value, path):
    yield path, {}
    if callable(value):
        yield from _parameters(value, f"{path}()")
    elif isinstance(value, tuple | list):
        yield from ((f"{path}/holds {item}", {}) for item in value)


def _parameters(function, path):
    yield path, {}
    listed = inspect.signature(function).parameters.values()
    for position, parameter in enumerate(each for each in listed if each.name != "self"):
        entry, kind = {"kind": parameter.kind.description}, parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{path}/{'*' if kind is parameter.VAR_POSITIONAL else '**'}", {}
            continue
        entry |= {} if kind is parameter.KEYWORD_ONLY else {"position": position}
        default = _default(parameter.default, parameter.default is parameter.empty)
        yield f"{path}/{parameter.name}", entry | default


def _class(kind, path, exported):
    yield path, {}
    builtin = [(base.__name__, base) for base in kind.__mro__[:-1] if base.__module__ == "builtins"]
    for name, base in [*exported, *builtin]:
        if base is not kind and issubclass(kind, base):
            yield f"{path}/subclass of {name}", {}
    if issubclass(kind, enum.Enum):
        yield from ((f"{path}/{n}", {"value": m.value}) for n, m in kind.__members__.items())
        return
    # Callers only read a record that is not exported, and an exception has no signature.
    if "/" not in path and not issubclass(kind, BaseException):
        yield from _parameters(kind, f"{path}()")
    fields = typing.get_type_hints(kind) if _is_record(kind) else {}
    for name, hint in fields.items():
        yield f"{path}/{name}", {}
        for inner in _records_in(hint):
            if inner not in (each for _, each in exported):
                yield from _class(inner, f"{path}/{name}", exported)
    ours = [base for base in kind.__mro__ if base.__module__.startswith("stepwatch")]
    for name in sorted({name for base in ours for name in vars(base)} - {*fields}):
        if not name.startswith("_"):
            yield from _attribute(kind, name, f"{path}/{name}")


def _attribute(kind, name, path):
    value = getattr(kind, name)
    if name == "metrics":
        yield from ((f"{path}/{metric.name}", _metric(metric)) for metric in value)
    elif name.startswith("track_") or inspect.isdatadescriptor(value):
        yield path, {}
    elif callable(value):
        yield path, {"required": True} if getattr(value, "__isabstractmethod__", False) else {}
        yield from _parameters(value, f"{path}()")
    else:
        yield path, {"default": _plain(value)}


def _metric(metric):
    keys = ("unit", "better", "threshold", "tolerance", "derived_from", "deterministic")
    return {key: getattr(metric, key) for key in keys}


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
    return {path: {"types": sorted(found)} for path, found in types.items()}
