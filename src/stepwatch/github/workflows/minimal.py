"""The one read-only workflow of `init --minimal`."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.errors import UserError
from stepwatch.github.runner.installing import CPU_TORCH_INDEX
from stepwatch.github.workflows import render
from stepwatch.github.workflows.source import chosen_source

# pip runs in every job, so a file that is missing here only leaves it more to do.
_USUAL_DEPENDENCIES = ("**/*requirements*.txt", "**/pyproject.toml", "**/setup.*", "**/*.lock")


def minimal_workflow(
    config: Config, source: str | None, folder: Path, install: str, arguments: Sequence[str]
) -> render.WorkflowFiles:
    """It runs `github judge` with `arguments` in `folder`. Each folder has a file of its own."""
    root = render.repository_root(config)
    pin = chosen_source(source, root)
    if pin.requirement is None:
        return render.WorkflowFiles({}, pin.warnings)
    place = folder.relative_to(root)
    for text in (install, str(place), *arguments):
        if "${{" in text:
            raise UserError(
                f"GitHub would evaluate the ${{{{ in {text!r}. Put that command in a shell script."
            )
    branch, _ = render.main_branch(config, root)
    file = minimal_path(str(place))
    committed = [pin.requirement[2:]] if pin.requirement.startswith("./") else []
    text = (
        render.templates()
        .get_template("minimal.jinja")
        .render(
            name=f"stepwatch {place}" if place.parts else "stepwatch",
            branch=branch,
            cpu_torch=CPU_TORCH_INDEX,
            python=config.settings.github.hosted_python,
            source=pin.requirement,
            hashed=render.hashed_files(*_USUAL_DEPENDENCIES, file, *committed),
            install=install,
            folder=str(place),
            arguments="".join(f" {shlex.quote(argument)}" for argument in arguments),
        )
    )
    return render.WorkflowFiles({file: text}, pin.warnings)


def minimal_path(folder: str) -> str:
    """Both are from the repository's root."""
    parts = (re.sub(r"[^\w-]", "_", part) for part in Path(folder).parts)
    return ".".join([".github/workflows/stepwatch", *parts, "yml"])
