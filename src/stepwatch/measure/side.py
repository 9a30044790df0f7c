"""One side of a comparison, installed and ready to run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.environments.revisions import Revision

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
