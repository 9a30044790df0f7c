"""One side of a comparison, installed and ready to run."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.environments.packages.store import Package
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.workloads.script.protocol import COMMAND_VARIABLE

BASE, HEAD = "base", "head"  # of equal length, so that both sides' paths are too
_LACKS_SOMETHING = re.compile(r"\bModuleNotFoundError\b|^the commit has no ")


@dataclass(frozen=True)
class Problem:
    """Why a side gave no value."""

    reason: str
    output: str = ""
    skipped: bool = False
    timed_out: bool = False
    killed: bool = False
    unrun: bool = False  # there was nothing to run it with
    is_late: bool = False  # earlier calls had gone well

    @property
    def lacks_code(self) -> bool:
        return bool(_LACKS_SOMETHING.search(self.reason))

    @property
    def says_nothing_of_the_code(self) -> bool:
        """Whether the code might have given a value, with more time or other packages."""
        return self.timed_out or self.unrun or self.lacks_code

    @property
    def kind(self) -> str:
        """Tells one fault from another, though their messages may differ from commit to commit."""
        if self.skipped:
            return "skipped"
        return self.reason.partition(".")[0] if self.lacks_code else self.reason.partition(":")[0]

    def excuses(self, heads: "Problem", is_new: bool) -> bool:
        """Whether this failure of base's shows that a benchmark was broken anyway.

        A new one that fails on base only for want of the new code is no excuse for head.
        """
        return not self.skipped and (not is_new or self.reason == heads.reason)

    def excuses_poorly(self, heads: "Problem") -> bool:
        """Whether base might have got further than head, given the time or the packages."""
        is_unheard = self.says_nothing_of_the_code and (self.timed_out or self.kind != heads.kind)
        is_heads_own = (heads.killed or heads.timed_out) and self.kind != heads.kind
        return self.is_late or is_unheard or is_heads_own


@dataclass(frozen=True)
class Variant:
    """What a side has of its own, beside its commit."""

    command: str | None = None  # in place of a script's
    variables: Mapping[str, str] = field(default_factory=dict)
    requirements: Sequence[str] = ()  # of packages, which are laid over the environment's

    def is_run_unlike(self, other: "Variant") -> bool:
        return (self.command, self.variables) != (other.command, other.variables)

    def applied_to(self, variables: Mapping[str, str]) -> dict[str, str]:
        command = {} if self.command is None else {COMMAND_VARIABLE: self.command}
        return {**variables, **self.variables, **command}


@dataclass(frozen=True, eq=False)
class Side:
    label: str
    revision: Revision
    python: str
    variables: Mapping[str, str]
    layout_file: Path | None  # an overlay's description of itself
    checkout: Path
    build_problem: Problem | None = None
    gaps: tuple[Gap, ...] = ()
    packages: tuple[Package, ...] = ()  # of its own

    @property
    def sites(self) -> list[Path]:
        """Where a build installs the project."""
        return list(self.checkout.parent.glob("lib/python*/site-packages"))


class SideError(Exception):
    """A side could not do what it was asked."""

    def __init__(self, side: Side, problem: Problem) -> None:
        super().__init__(problem.reason)
        self.side = side
        self.problem = problem


def variants_of(
    commands: Sequence[str],
    variables: Sequence[Iterable[str] | Mapping[str, str]],
    requirements: Sequence[Iterable[str]],
) -> tuple[Variant, Variant]:
    """Base's and head's, from what the user gave. A single command is that of both."""
    base, head = (
        Variant(
            commands[at] if len(commands) == 2 else None,
            _read_variables(label, variables[at]),
            tuple(_read_requirement(label, text) for text in requirements[at]),
        )
        for at, label in enumerate((BASE, HEAD))
    )
    return base, head


def _read_variables(label: str, given: Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    texts = [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else list(given)
    for text in texts:
        if not re.fullmatch(r"[A-Za-z_]\w*=[^\0]*", text):
            raise UserError(f"--{label}-env {text!r} sets no variable. Write it as NAME=VALUE.")
    return dict(text.split("=", 1) for text in texts)


def _read_requirement(label: str, text: str) -> str:
    if text.endswith(".whl") and Path(text).is_file():
        text = f"{Path(text).name.partition('-')[0]} @ {Path(text).resolve().as_uri()}"
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise UserError(
            f"--{label}-with {text!r} is not a requirement. Write it as transformers==4.57.1, or "
            "give the path of a wheel."
        ) from None
