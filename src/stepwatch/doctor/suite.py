"""The suite as a worker sees it, and the copy of the code that it would import."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from stepwatch.check.run import refuse_broken_build, run_once
from stepwatch.config.project import Config
from stepwatch.doctor.checks import Check
from stepwatch.environments.asv_env import open_repository
from stepwatch.environments.guarding import Guard
from stepwatch.environments.revisions import working_tree
from stepwatch.errors import UserError
from stepwatch.git import listed_python_files
from stepwatch.init.survey import imported_names, parse_python, survey
from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.launcher import python_files
from stepwatch.measure.session import Session, SessionOptions, open_session
from stepwatch.measure.side import HEAD, Problem, Side
from stepwatch.measure.suite.discovery import Catalog, module_label
from stepwatch.progress import Progress
from stepwatch.text import count, some_of

_RUNNING_S = 30.0
_FIND_ORIGINS = """
import importlib.util, json, sys
sys.path[:] = filter(None, sys.path)  # or a folder such as /lib would pass for a package
specs = {name: importlib.util.find_spec(name) for name in sys.argv[1:]}
places = {n: s.origin or list(s.submodule_search_locations)[0] for n, s in specs.items() if s}
print("\\n" + json.dumps(places))
"""


def check_suite(config: Config, options: SessionOptions, progress: Progress) -> Iterator[Check]:
    repository = open_repository(config)
    revision = working_tree(repository, config)
    with open_session(config, repository, options, progress) as session:
        side = session.install(HEAD, revision)
        refuse_broken_build(side)
        progress.stage("Finding benchmarks")
        checks = [
            *_benchmarks(config, session.catalog(side), session.environments[HEAD].spec.name),
            *_runs(session, side),
            *_imports(session, side),
            _guard(session.guard),
            *(Check("warning", str(gap)) for gap in side.gaps),
        ]
    yield from checks


def _benchmarks(config: Config, catalog: Catalog, environment: str) -> Iterator[Check]:
    if catalog.cells:
        found = count(len(catalog.cells), "benchmark")
        places = [os.path.relpath(config.suite_dir)] if config.suite_dir.is_dir() else []
        places += [entry for entry in config.settings.pytest if not entry.startswith("-")]
        yield Check("fine", f"{found} in {some_of(places)}, on {environment}")
    elif not catalog.failed_modules:
        fix = "Add a time_ function or a workload class, or run `stepwatch init`."
        yield Check("fault", f"{config.suite_dir} has no benchmarks.", fix)
    for module, problem in catalog.failed_modules.items():
        text = f"Suite module {module_label(module)} cannot be imported: {problem.reason}"
        yield Check("absent", text) if problem.skipped else Check("fault", text, _remedy(problem))
    for note in catalog.slow_imports():
        yield Check("warning", note)
    matched = {text for name in catalog.cells for text in config.settings.rules_matching(name)}
    faults: dict[str, str] = {}  # one for each function, however many parameters it has
    for cell in catalog.cells.values():
        try:
            config.settings.rule_for(cell.name, cell.description.entry)
        except UserError as error:
            faults.setdefault(cell.function, str(error))
    yield from (Check("fault", text) for text in faults.values())
    for rule in config.settings.rules if not catalog.failed_modules else ():
        if rule.match not in matched:
            fix = "Correct its regular expression. Brackets in a name need a backslash."
            yield Check("warning", f"The rule for {rule.match!r} matches no benchmark.", fix)


def _runs(session: Session, side: Side) -> Iterator[Check]:
    cells = list(session.catalog(side).cells.values())
    results = list(run_once(session, side, cells, Budget(_RUNNING_S)))
    failures: dict[str | None, list[str]] = {}
    for result in results:
        if result.status == "failed":
            failures.setdefault(result.error, []).append(result.name)
    for error, names in failures.items():
        fix = "`stepwatch check` shows its traceback."
        yield Check("fault", f"{some_of(names)} failed: {error}", fix)
    statuses = [result.status for result in results]
    if "ok" in statuses:
        yield Check("fine", f"{count(statuses.count('ok'), 'benchmark')} gave a value")
    if late := statuses.count("not-run"):
        text = f"{count(late, 'benchmark')} did not run in the first {_RUNNING_S:g} s."
        yield Check("warning", text, "`stepwatch check` runs them all.")
    elif set(statuses) == {"skipped"}:
        text = f"Every benchmark is skipped here: {results[0].error}"
        yield Check("warning", text, "`stepwatch check` gives each reason.")


def _guard(guard: Guard) -> Check:
    if not guard.why_no_views:
        return Check("fine", "What benchmarks write stays in a private view of your files")
    said = f"No private views, since {guard.why_no_views}. The portable guard protects your files"
    if not guard.watches_only_python:
        return Check("fine", f"{said} from every program that a benchmark runs")
    libraries = "Python, torch, safetensors and MLX"
    return Check(
        "absent", f"{said} from {libraries}, but not from other programs or compiled code."
    )


def _remedy(problem: Problem) -> str:
    if problem.reason.startswith("ModuleNotFoundError"):
        return (
            "Install it in the project's environment, or name that with --python. If it is your "
            'own, and git ignores it, list it under "link".'
        )
    places = re.findall(r'File "(.+)", line (\d+)', problem.output)
    return f"See {':'.join(places[-1])}." if places else "Try importing it yourself."


def _imports(session: Session, side: Side) -> Iterator[Check]:
    """For each name that the repository provides, whether benchmarks get the commit's copy."""
    provided = _provided_names(list(map(Path, listed_python_files(side.checkout))))
    trees = filter(None, map(parse_python, python_files(session.config.suite_dir)))
    used = {name.partition(".")[0] for tree in trees for name in imported_names(tree)}
    used -= {*sys.stdlib_module_names, "stepwatch", session.config.suite_dir.name}
    names = sorted(used & set(provided)) or survey(side.checkout).packages
    measured = _origins(side.python, names, side.variables)
    outside = _origins(session.environments[HEAD].host_python or sys.executable, names, os.environ)
    for name in filter(provided.__contains__, names):
        origin, usual = measured.get(name), outside.get(name)
        if origin and origin.is_relative_to(side.checkout.parent):
            inside = origin.is_relative_to(side.checkout)
            copy = origin.relative_to(side.checkout) if inside else "build"
            beaten = usual and not usual.is_relative_to(session.repository.path / provided[name])
            rival = f", and not the copy at {usual}" if beaten else ""
            yield Check("fine", f"`import {name}` gets each commit's own {copy}{rival}")
        elif origin and provided[name].suffix != ".py":
            yield Check(
                "fault",
                f"`import {name}` gets {origin} on both sides, and not {provided[name]}, so no "
                "change to it would be seen.",
                'Set "build": true under "stepwatch", or point "repo_subdir" at its project.',
            )


def _provided_names(files: Sequence[Path]) -> dict[str, Path]:
    """Outermost packages and loose modules, wherever they lie. The shallowest of a name wins."""
    packages = {path.parent for path in files if path.name == "__init__.py"}
    loose = [path for path in (*packages, *files) if packages.isdisjoint(path.parents[:-1])]
    return {path.stem: path for path in sorted(loose, key=lambda path: -len(path.parts))}


def _origins(python: str, names: Sequence[str], variables: Mapping[str, str]) -> dict[str, Path]:
    done = subprocess.run(
        [python, "-c", _FIND_ORIGINS, *names],
        cwd="/",
        env=dict(variables),
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise UserError(f"{python} cannot look for modules. Repair it.\n{done.stderr[-2000:]}")
    return {name: Path(place) for name, place in json.loads(done.stdout.splitlines()[-1]).items()}
