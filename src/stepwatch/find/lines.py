"""What a search walks along: a line of commits, or of a package's releases."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from stepwatch.environments.packages.store import PackagesUnavailable
from stepwatch.environments.revisions import Revision, working_tree
from stepwatch.errors import UserError
from stepwatch.find import ancestry
from stepwatch.measure.own_packages import SideLacksPackages
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD


class SearchLine(ABC):
    chain: Sequence[str]  # from GOOD to BAD
    identity: object = None  # whatever else an earlier search must have had, to be resumed
    noun = "commit"

    @abstractmethod
    def pairing(self, old: str | None, new: str) -> Pairing:
        """Raises SideLacksPackages."""

    @abstractmethod
    def subject(self, point: str) -> str: ...

    def short(self, point: str) -> str:
        return point

    def merged_branches(self, parent: str, merge: str) -> list[list[str]]:
        return []


class CommitLine(SearchLine):
    def __init__(self, session: Session, chain: Sequence[str]) -> None:
        self.chain = chain
        self._session = session

    def pairing(self, old: str | None, new: str) -> Pairing:
        """Whatever is pinned otherwise than at BAD is installed, even if both sides agree on it."""
        base = Revision(old) if old else None
        return Pairing(self._session, base, Revision(new), newest=self.chain[-1])

    def subject(self, point: str) -> str:
        return self._session.repository.subject(point)

    def short(self, point: str) -> str:
        return point[:8]

    def merged_branches(self, parent: str, merge: str) -> list[list[str]]:
        return ancestry.merged_branches(self._session.repository, parent, merge)


class ReleaseLine(SearchLine):
    """A package's releases, each laid over the environment, under the working tree."""

    noun = "release"

    def __init__(self, session: Session, name: str, ends: tuple[Version, Version]) -> None:
        self._session = session
        self._name = name
        self._revision = working_tree(session.repository, session.config)
        self.identity = (name, self._revision.key)
        between = (each for each in session.store(HEAD).releases(name) if ends[0] < each < ends[1])
        self.chain = [str(version) for version in (ends[0], *between, ends[1])]

    def pairing(self, old: str | None, new: str) -> Pairing:
        packages = {}
        for label, version in ((HEAD, new), (BASE, old or new)):
            try:
                pin = Requirement(f"{self._name}=={version}")
                with self._session.budget.excusing():
                    packages[label] = self._session.store(label).lay([pin])
            except PackagesUnavailable as error:
                raise SideLacksPackages(label, error) from None
        return Pairing(self._session, self._revision, self._revision, packages)

    def subject(self, point: str) -> str:
        return f"{self._name} {point}"


def read_releases(name: str, span: str) -> tuple[str, tuple[Version, Version]]:
    try:
        older, _, newer = span.partition("..")
        name, ends = canonicalize_name(name, validate=True), (Version(older), Version(newer))
    except (InvalidName, InvalidVersion):
        raise UserError(
            f"{name!r} and {span!r} are not a package and two of its versions. Write them as in "
            "--package transformers 4.51.0..4.57.1."
        ) from None
    if ends[0] >= ends[1]:
        raise UserError(f"{older} is not older than {newer}. Write OLD..NEW.")
    return name, ends
