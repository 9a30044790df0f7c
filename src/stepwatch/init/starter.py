"""The first suite: the most telling thing that the repository can be seen to do, as it stands."""

from dataclasses import dataclass

import jinja2

from stepwatch.init.survey import Survey
from stepwatch.init.trial import try_modules

_MOST_IMPORTS = 8


@dataclass(frozen=True)
class Starter:
    source: str
    measures: str  # in words
    warnings: tuple[str, ...]


def starter_suite(survey: Survey) -> Starter:
    """A training step if a model can be made to take one, or else the time to import."""
    trial = try_modules(survey.roots, survey.modules)
    # What has to be built cannot be tried from its sources; `compare` will build it.
    modules = trial.imported or (list(survey.packages) if survey.is_built else [])
    modules = ([name for name in modules if "." not in name] or modules)[:_MOST_IMPORTS]
    warnings = []
    if trial.train_step:
        measures = f"a training step of a small {trial.train_step['name']}"
    elif modules:
        measures = f"the time to import {', '.join(modules)}"
    else:
        measures = "the size of the checkout"
        warnings.append(
            "Found no module that imports here and is not a script, so the starter suite only "
            "reports the checkout's size. Its comments show how to measure your code."
        )
    if trial.failed and not trial.train_step and not survey.is_built:
        name, reason = next(iter(trial.failed.items()))
        warnings.append(
            f"The starter suite leaves out {name} ({reason}). stepwatch must be installed beside "
            "your project's dependencies. For another try, delete the suite and run init again."
        )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepwatch.init"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    source = templates.get_template("starter.jinja").render(
        train_step=trial.train_step, modules=modules, frameworks=survey.frameworks
    )
    return Starter(source, measures, tuple(warnings))
