"""The first suite: the most telling thing that the repository can be seen to do, as it stands."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import jinja2

from stepwatch.init.survey import Survey
from stepwatch.init.trial import ModelTrial, try_modules
from stepwatch.text import count

TRYING_S = 25.0  # from the start of `init`, which should end within 30
_MOST_IMPORTS = 8
_MOST_REASONS = 3


@dataclass(frozen=True)
class Starter:
    source: str
    measures: str  # in words
    warnings: tuple[str, ...]


def starter_suite(
    survey: Survey,
    scripts: Sequence[str] = (),
    timeout_s: float = TRYING_S,
    python: str = sys.executable,
    is_the_model: Callable[[str], bool] = bool,
    subdir: str = "",
) -> Starter:
    """A training step if a model can be made to take one, or else the time to import."""
    trial = try_modules(survey.roots, survey.modules, timeout_s, python, survey.used)
    if (doubtful := (trial.train_step or {}).get("one_of_many")) and not is_the_model(doubtful):
        trial = replace(trial, train_step=None, rejected={doubtful: "you said so"})
    modules = [name for name in trial.imported if name not in survey.empty]
    if survey.is_built and not modules:  # it cannot be tried from its sources; `compare` builds it
        modules = list(survey.packages)
    modules = ([name for name in modules if "." not in name] or modules)[:_MOST_IMPORTS]
    warnings = list(_what_was_tried(survey, trial, python))
    if trial.train_step:
        measures = f"a training step of a small {trial.train_step['name']}"
    elif modules:
        measures = f"the time to import {', '.join(modules)}"
    else:
        measures = "the size of the checkout"
        warnings.append(
            "Found no module that has code, imports here and is not a script, so the starter suite "
            "only reports the checkout's size. Its comments show how to measure your code."
        )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepwatch.init"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    source = templates.get_template("starter.jinja").render(
        train_step=trial.train_step,
        modules=modules,
        frameworks=survey.frameworks,
        script=scripts and json.dumps(scripts[0], ensure_ascii=False),
        subdir=subdir and json.dumps(subdir, ensure_ascii=False),
    )
    return Starter(source, measures, tuple(warnings))


def _what_was_tried(survey: Survey, trial: ModelTrial, python: str) -> Iterator[str]:
    failed = {} if survey.is_built else trial.failed
    left_out = dict.fromkeys(survey.passed_over, "importing it would run more than definitions")
    if trial.train_step:  # only better models matter then
        left_out = {}
        failed = {
            name: reason
            for name, reason in failed.items()
            if any(f"{module}.".startswith(f"{name}.") for module in survey.with_models)
            if not survey.packages or name.partition(".")[0] in survey.packages
        }
    for reasons, what in ((failed, "module"), (left_out, "module"), (trial.rejected, "model")):
        for name, reason in list(reasons.items())[:_MOST_REASONS]:
            brief = " ".join(reason.split())[:200]
            yield f"The starter suite leaves out {name} ({brief})."
        if (more := len(reasons) - _MOST_REASONS) > 0:
            yield f"It also leaves out {count(more, f'more {what}')}."
    if any(reason.startswith("ModuleNotFoundError") for reason in failed.values()):
        yield (
            f"The modules were tried with {python}. If your dependencies are elsewhere, delete "
            "the suite, and run init again with --python."
        )
    if trial.unfinished:
        ended = "ran out of time" if trial.timed_out else "ended in a crash or an exit"
        yield f"The search for a model {ended} while it was {trial.unfinished}."
    elif survey.frameworks and not (trial.train_step or trial.rejected or failed or left_out):
        yield "Found no subclass of torch.nn.Module to train in the modules that were imported."
