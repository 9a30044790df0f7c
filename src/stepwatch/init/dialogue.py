"""Carrying out the plan: what `stepwatch init` asks, writes and says."""

import json
import os
import shlex
import sys
import time
from pathlib import Path

from stepwatch.config.project import FILE_NAMES, load_config
from stepwatch.environments.interpreter import project_interpreter
from stepwatch.environments.script_suite import ScriptRequest, script_config
from stepwatch.files import write_atomically
from stepwatch.github.workflows.minimal import minimal_path
from stepwatch.github.workflows.render import WorkflowFiles, permissions_of
from stepwatch.init import plan
from stepwatch.init.offers import find_offers
from stepwatch.init.scripts import TrainingScript
from stepwatch.init.starter import TRYING_S, starter_suite
from stepwatch.init.survey import survey
from stepwatch.text import some_of

_MOST_SCRIPTS, _MOST_CHOICES = 4, 9
_LEAST_TRYING_S = 5.0
_OFFER_OF_MINIMAL = (
    "Start with one read-only workflow? Comments, the history and its site can be added later."
)


def set_up(
    config_file: Path | None,
    source: str | None,
    *,
    workflows: bool,
    minimal: bool,
    ask: bool,
    force: bool,
    python: str | None = None,
) -> None:
    repository = plan.find_repository(Path.cwd())
    root = repository.path
    path = load_config(config_file).path if config_file else plan.locate_config(root)
    subdir = load_config(path).asv.repo_subdir if path.exists() else path.parent.relative_to(root)
    minimal_file = minimal_path(os.path.relpath(path.parent, root))
    has_minimal = (root / minimal_file).is_file()
    has_service = any(root.glob(".github/actions/stepwatch*"))
    is_first = workflows and not (minimal or has_minimal or has_service)
    # Answers that are piped in were written for the questions that follow.
    if is_first and ask and sys.stdin.isatty():
        minimal = _confirm(_OFFER_OF_MINIMAL, default=True)
    began = time.monotonic()
    offers = find_offers(root, subdir)
    config, config_change = plan.plan_config(repository, path, offers.pytest_paths)
    generated = plan.plan_workflows(config, root, source) if workflows and not minimal else None
    if minimal:
        generated = plan.plan_minimal_workflow(config, repository, source)
    scripts, asked = list(offers.scripts), time.monotonic()
    if ask and not (plan.has_suite(config) or config.settings.pytest):
        scripts = _with_the_chosen_first(scripts)
    began += time.monotonic() - asked
    commands = [script.command for script in scripts]
    script = root / subdir / scripts[0].file if scripts else None
    found = survey(root / subdir, script)
    uses = f", using {' and '.join(found.frameworks)}" if found.frameworks else ""
    print(f"Found {found.layout}{uses}.", flush=True)

    warnings: list[str] = []
    if config_change and offers.pytest_paths:
        print(f"Found pytest benchmarks in {some_of(offers.pytest_paths)}.", flush=True)
        asked = time.monotonic()
        if ask and not _confirm("Measure them?", default=True):
            config, config_change = plan.plan_config(repository, path)
        began += time.monotonic() - asked
    if offers.pytest_paths and not config.settings.pytest:
        setting = f'"pytest": {json.dumps(offers.pytest_paths, ensure_ascii=False)}'
        warnings.append(f'To measure your pytest benchmarks, add {setting} under "stepwatch".')
    elif config_change and config.settings.pytest and workflows:
        warnings.append('Runners need pytest. If "install" does not bring it, add it there.')

    changes = [config_change, plan.plan_ignore_rules(config, repository)]
    if plan.has_suite(config):
        print(f"The suite in {os.path.relpath(config.suite_dir)} stays as it is.")
    elif config.settings.pytest:
        print("The pytest benchmarks are the suite. `stepwatch check` runs each of them once.")
    else:
        print("Trying your modules, to write a suite that runs", file=sys.stderr, flush=True)
        left_s = max(TRYING_S - (time.monotonic() - began), _LEAST_TRYING_S)
        interpreter = project_interpreter(config.overriding(python=python)).executable

        def is_the_model(name: str) -> bool:
            return not ask or _confirm(f"Is {name} the model to measure?", default=True)

        starter = starter_suite(
            found, commands, left_s, interpreter, is_the_model, config.asv.repo_subdir
        )
        changes += plan.plan_suite(config, starter)
        warnings += starter.warnings
    if generated:
        changes += _workflow_changes(repository.path, generated)
        warnings += generated.warnings
        if has_minimal and not minimal and generated.files:
            warnings.append(f"Delete {minimal_file}, unless it measures something else.")

    lines = [_apply(change, ask=ask, force=force) for change in changes if change]
    print("\n".join(filter(None, lines)) or "Everything is in place already.")
    warnings += plan.obstacles(config, repository, (change.path for change in changes if change))
    for warning in warnings:
        print(f"Note: {warning}")
    if commands:
        where = "" if root / subdir == Path.cwd() else f", in {os.path.relpath(root / subdir)}"
        print(
            f"\nYour training scripts can be measured as they are{where}. Add their arguments to\n"
        )
        for command in commands[:_MOST_SCRIPTS]:
            print(f"  stepwatch compare --script {shlex.quote(command)}")
        if len(commands) > _MOST_SCRIPTS:
            print(f"  (and {len(commands) - _MOST_SCRIPTS} more scripts)")
    commit_first = "" if repository.find("HEAD") else "make a first commit, "
    is_found = path.name in FILE_NAMES and Path.cwd().is_relative_to(path.parent)
    flag = "" if is_found else f" --config {shlex.quote(os.path.relpath(path))}"
    flag += "" if python is None else f" --python {shlex.quote(python)}"
    print(f"\nNext: {commit_first}change your code, and get a verdict with\n")
    print(f"  stepwatch compare{flag}")


def set_up_script(
    config_file: Path | None, source: str | None, script: str, *, ask: bool, force: bool
) -> None:
    """The minimal workflow alone, since a script needs no configuration and no suite."""
    repository = plan.find_repository(Path.cwd())
    config = script_config(ScriptRequest(script), config_file)
    generated = plan.plan_minimal_workflow(config, repository, source, script)
    changes = _workflow_changes(repository.path, generated)
    for change in changes:
        print(_apply(change, ask=ask, force=force) or "Everything is in place already.")
    obstacles = plan.obstacles(config, repository, (change.path for change in changes))
    for warning in (*generated.warnings, *obstacles):
        print(f"Note: {warning}")
    print("\nIf the script needs data, add a step that fetches it, and name it with --link.")
    print(f"Try it here with\n\n  stepwatch compare --script {shlex.quote(script)}")


def _workflow_changes(root: Path, generated: WorkflowFiles) -> list[plan.FileChange]:
    return [
        plan.FileChange(root / name, text, permissions_of(name))
        for name, text in generated.files.items()
    ]


def _apply(change: plan.FileChange, *, ask: bool, force: bool) -> str | None:
    """Make the change if it is allowed, and say what happened."""
    name, content = os.path.relpath(change.path), os.fsencode(change.text)
    remark = f"  ({change.remark})" if change.remark else ""
    if not change.path.exists():
        write_atomically(change.path, change.text)
        return f"  created  {name}{remark}"
    old = change.path.read_bytes()
    if old.splitlines() == content.splitlines():
        return None
    allowed = change.only_adds or force
    if ask:
        question = f"Add to {name}{remark}?" if change.only_adds else f"Replace {name}?"
        allowed = _confirm(question, default=allowed)
    if not allowed:
        return (
            f"  kept     {name}{'' if change.only_adds else '  (it differs; --force replaces it)'}"
        )
    if content.startswith(old):  # appending keeps bytes that are not UTF-8
        with change.path.open("ab") as stream:
            stream.write(content[len(old) :])
    else:
        write_atomically(change.path.resolve(), change.text)
    return f"  {'added to' if change.only_adds else 'replaced'} {name}{remark}"


def _with_the_chosen_first(scripts: list[TrainingScript]) -> list[TrainingScript]:
    """It asks unless the repository's instructions show one of them most."""
    if len(scripts) < 2 or scripts[0].mentions > scripts[1].mentions:
        return scripts
    shown = {str(number): script for number, script in enumerate(scripts[:_MOST_CHOICES], 1)}
    for number, script in shown.items():
        print(f"  {number}  {script.command}", file=sys.stderr)
    answer = _answer("Which of these do you train with? [1]")
    if answer not in ("", *shown):  # it is not asked again, since `yes` would answer for ever
        print(f"{answer} is none of those numbers, so it is the first.", file=sys.stderr)
    return sorted(scripts, key=lambda script: script is not shown.get(answer))


def _confirm(question: str, default: bool) -> bool:
    answer = _answer(f"{question} [{'Y/n' if default else 'y/N'}]")
    return answer.lower() in ("y", "yes") if answer else default


def _answer(question: str) -> str:
    """Nothing, with nobody there to answer."""
    print(question, end=" ", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip()
