"""One side of a comparison, installed and ready to run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.environments.revisions import Revision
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
    def says_nothing_of_the_code(self) -> bool:
        """Whether the code might have given a value, with more time or other packages."""
        return self.timed_out or self.unrun or bool(_LACKS_SOMETHING.search(self.reason))

    @property
    def kind(self) -> str:
        """Tells one fault from another, though their messages may differ from commit to commit."""
        return "skipped" if self.skipped else self.reason.partition(":")[0]


@dataclass(frozen=True)
class Variant:
    """What a side has of its own, beside its commit."""

    command: str | None = None  # in place of a script's
    variables: Mapping[str, str] = field(default_factory=dict)
    packages: Sequence[Path] = ()  # folders of installed packages, laid over the environment's

    @property
    def may_fork(self) -> bool:
        """A parent has imported its libraries already, and they have read its variables."""
        return not (self.variables or self.packages)

    def applied_to(self, variables: Mapping[str, str]) -> dict[str, str]:
        own = {**variables, **self.variables}
        if self.command is not None:
            own[COMMAND_VARIABLE] = self.command
        if self.packages:
            folders = [*map(str, self.packages), own.get("PYTHONPATH")]
            own["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return own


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
