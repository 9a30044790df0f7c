"""The names that stepwatch offers, and those of them that its user docs show."""

import importlib
import inspect
import re
import typing
from pathlib import Path

import msgspec
import typer

import stepwatch.workloads
from stepwatch.cli.app import app
from tests.release import internals

MODULES = ("stepwatch", "stepwatch.workloads", "stepwatch.backends")
# The pages that would show a section's names, wherever a release keeps them. Common words such as
# `build` stand on many pages, and mean something else on each.
_PAGES = {
    "settings": r"configuration|github",
    "python": r"python-api|workloads",
    "records": r"python-api|formats|compare",
    "fields": r"formats|compare|find|calibrate|workloads",
}
_NOT_FOR_USERS = r"contributing|architecture|testing|figures|performance"
# Only generated workflows run the other steps, and set these variables.
_WORKFLOW_STEP = re.compile(r"stepwatch github (?!site\b)")
_WORKFLOW_VARIABLE = re.compile(r"STEPWATCH_(CONFIG|RUNNER|SHARD|ONLY|OUT|WORKFLOWS)")


def offered():
    """Every name of the imported stepwatch, by section. A `/` leads to the parts of a name."""
    sections = {
        "commands": _command(typer.main.get_command(app), "stepwatch"),
        "variables": _variables(),
        "settings": _settings(),
        "python": _python(),
        "records": _records(),
        "verdicts": (verdict.value for verdict in stepwatch.Verdict),
    }
    return {section: sorted(set(names)) for section, names in sections.items()}


def documented(source, section, names):
    """Those names whose every part stands as code in the user docs under `source`."""
    pages = [source / "README.md", *source.glob("docs/**/*.md")]
    wanted = (page for page in pages if re.fullmatch(_PAGES.get(section, ".*"), page.stem))
    texts = (page.read_text() for page in wanted if not re.fullmatch(_NOT_FOR_USERS, page.stem))
    shown = {word for text in texts for word in words_in_code(text)}
    return [name for name in names if shown.issuperset(_words(name))]


def words_in_code(markdown):
    spans = re.findall(r"(?s)```.*?```|`[^`]+`", markdown)
    return {word for span in spans for word in _words(span)}


def unannounced(breaks, changelog):
    """The deliberate breaks whose last word the changelog does not show as code."""
    announced = words_in_code(changelog)
    return [name for name in breaks if _words(name)[-1] not in announced]


def _words(text):
    return re.findall(r"[\w-]+", text)


def _command(command, path):
    if _WORKFLOW_STEP.match(path):
        return
    yield path
    for option in (each for each in command.params if each.param_type_name == "option"):
        yield from (f"{path}/{flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from _command(child, f"{path} {name}")


def _variables():
    sources = (path.read_bytes() for path in Path(stepwatch.__file__).parent.rglob("*.py"))
    names = (name.decode() for text in sources for name in re.findall(rb'"(STEPWATCH_\w+)"', text))
    return (name for name in names if not _WORKFLOW_VARIABLE.fullmatch(name))


def _settings():
    yield from _fields(internals.asv_keys(), "asv.conf.json")
    yield from _fields(internals.settings(), "asv.conf.json/stepwatch")


def _fields(record, path):
    for field in msgspec.structs.fields(record):
        yield (name := f"{path}/{field.encode_name}")
        for inner in filter(_is_record, (field.type, *typing.get_args(field.type))):
            if inner.__name__ not in stepwatch.__all__:  # which is listed under its own name
                yield from _fields(inner, name)


def _is_record(kind):
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _exported():
    for module in map(importlib.import_module, MODULES):
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)


def _records():
    """What `compare` returns."""
    for path, value in _exported():
        if _is_record(value):
            yield from _fields(value, path)
            yield from _members(value, path)


def _python():
    for path, value in _exported():
        yield path
        if inspect.isclass(value) and issubclass(value, stepwatch.workloads.Workload):
            if path.startswith("stepwatch.workloads."):  # the same class is listed once
                yield from _members(value, path)
                yield from (f"{path}/metrics/{metric.name}" for metric in value.metrics)
        elif value in (stepwatch.compare, stepwatch.load_history, stepwatch.workloads.Metric):
            yield from (f"{path}/{name}" for name in inspect.signature(value).parameters)


def _members(kind, path):
    ours = (base for base in kind.__mro__ if base.__module__.startswith("stepwatch"))
    names = (name for base in ours for name in vars(base))
    return (f"{path}/{name}" for name in names if not name.startswith(("_", "track_")))
