"""Carrying out the plan: what `stepwatch init` asks, writes and says."""

import os
import sys
from pathlib import Path

from stepwatch.files import write_atomically
from stepwatch.github.workflows.render import workflow_files
from stepwatch.init import plan
from stepwatch.init.survey import survey


def set_up(
    config_file: Path | None, source: str | None, *, workflows: bool, ask: bool, force: bool
) -> None:
    repository = plan.find_repository(Path.cwd())
    config, config_change = plan.plan_config(repository, config_file)
    generated = workflow_files(config, source) if workflows else None
    found = survey(repository.path / config.asv.repo_subdir)
    uses = f", using {' and '.join(found.frameworks)}" if found.frameworks else ""
    print(f"Found {found.layout}{uses}.", flush=True)

    changes = [config_change, plan.plan_ignore_rules(config, repository)]
    warnings: list[str] = []
    if plan.has_suite(config):
        print(f"The suite in {os.path.relpath(config.suite_dir)} stays as it is.")
    else:
        print("Trying your modules, to write a suite that runs", file=sys.stderr, flush=True)
        suite, problems = plan.plan_suite(config, found)
        changes += suite
        warnings += problems
    if generated:
        changes += [plan.FileChange(repository.path / n, t) for n, t in generated.files.items()]
        warnings += generated.warnings

    lines = [_apply(change, ask=ask, force=force) for change in changes if change]
    print("\n".join(filter(None, lines)) or "Everything is in place already.")
    warnings += plan.obstacles(config, repository, (change.path for change in changes if change))
    for warning in warnings:
        print(f"Note: {warning}")
    commit_first = "" if repository.find("HEAD") else "make a first commit, "
    flag = "" if config_file is None else f" --config {config_file}"
    print(f"\nNext: {commit_first}change your code, and get a verdict with\n")
    print(f"  stepwatch compare{flag}")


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


def _confirm(question: str, default: bool) -> bool:
    """With nobody there to answer, the default stands."""
    print(f"{question} [{'Y/n' if default else 'y/N'}] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes") if answer.strip() else default
