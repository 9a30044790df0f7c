"""Which packages each side of a pairing needs of its own."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stepwatch.environments import copies
from stepwatch.environments.build_detection import distribution_name
from stepwatch.environments.dependencies import dependency_files
from stepwatch.environments.packages.pins import Pins, holds_pins, read_pins
from stepwatch.environments.packages.store import Package, PackagesUnavailable
from stepwatch.git import GitError
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD, Side
from stepwatch.threads import side_by_side

_Places = set[tuple[str, str]]  # of pins: a file and a package


class SideLacksPackages(PackagesUnavailable):
    def __init__(self, label: str, error: PackagesUnavailable) -> None:
        super().__init__(f"{label} needs packages of its own, but stepwatch {error}")
        self.label = label


def pin_files(session: Session, changed: Sequence[str]) -> list[str]:
    """The changed files that hold the project's pins, and not an example's."""
    config, root = session.config, session.repository.path
    if not (config.settings.pins and session.shares_packages):
        return []
    homes = (root, root / config.asv.repo_subdir, config.path.parent, Path.cwd().resolve())
    folders = {folder for home in homes for folder in (home, home / "requirements")}
    files = filter(holds_pins, dependency_files(changed))
    return [file for file in files if (root / file).parent in folders]


def own_packages(
    session: Session, sides: Mapping[str, Side], changed: Sequence[str], newest: str | None
) -> dict[str, Sequence[Package]]:
    """Each side's packages: the pins that differ between the sides, and what was asked for.

    The environment may have moved on with a `newest` commit, so pins that differ there count too.
    """
    folders = {label: side.checkout for label, side in sides.items()}
    if newest:
        since = session.repository.files_between(sides[HEAD].revision.commit, newest)
        changed = [*changed, *since]
    pins = {label: Pins() for label in sides}
    others: list[Pins] = []
    if files := pin_files(session, changed):
        edited = _pinned_in_all(session, folders.values(), files)
        pins = {label: _pins_in(session, each, files, edited) for label, each in folders.items()}
        others = [_pins_of(session, newest, folders[HEAD], files, edited)] if newest else []
    tables = [each.by_name for each in (*pins.values(), *others)]
    differing = {
        name for own in tables for name in own if any(own[name] != t.get(name) for t in tables)
    }
    needed = pins[BASE].needed | pins[HEAD].needed
    names = [name for name in differing if name in needed or _is_used(session, name)]
    asked = {}
    for label, own in pins.items():
        wanted = own.by_name.keys() & names
        wanted -= _projects_in(folders[label]) if wanted else set()
        asked[label] = {name: own.by_name[name] for name in sorted(wanted)}
        given = map(Requirement, session.options.variant(label).requirements)
        asked[label] |= {canonicalize_name(each.name): each for each in given}
    stores = {label: session.store(label) for label in sides if asked[label]}

    def lay(label: str) -> Sequence[Package]:
        try:
            return stores[label].lay(
                [*asked[label].values()], pins[label].sources_for(asked[label])
            )
        except PackagesUnavailable as error:
            raise SideLacksPackages(label, error) from None

    # One from an address may be built in place, and the same ones need installing only once.
    has_address = any(each.url for own in asked.values() for each in own.values())
    at_once = not has_address and asked[BASE] != asked[HEAD]
    with session.budget.excusing():
        laid = side_by_side(lay, [*stores]) if at_once else [*map(lay, stores)]
    return dict.fromkeys(sides, ()) | dict(zip(stores, laid, strict=True))


def _pinned_in_all(session: Session, checkouts: Collection[Path], files: Sequence[str]) -> _Places:
    """A package that a file only begins to pin, say for the docs, still has the others' version."""
    python, found = _markers(session), set[tuple[str, str]]()
    for file in files:
        names = (set(read_pins(checkout, [file], python).by_name) for checkout in checkouts)
        found |= {(file, name) for name in set.intersection(*names)}
    return found


def _markers(session: Session) -> dict[str, str]:
    host = session.store(HEAD).host
    return {"python_version": host.version, "python_full_version": host.release}


def _pins_in(session: Session, checkout: Path, changed: Sequence[str], edited: _Places) -> Pins:
    files = _pin_files_beside(session, checkout, changed)
    return read_pins(checkout, files, _markers(session), edited, session.store(HEAD).installed)


def _pin_files_beside(session: Session, checkout: Path, changed: Sequence[str]) -> list[str]:
    """The pin files near `changed`, which may still name an index, or lock a version."""
    beside = {path for file in changed for path in (checkout / file).parent.glob("*")}
    return pin_files(session, [str(path.relative_to(checkout)) for path in beside])


def _pins_of(
    session: Session, commit: str, like: Path, changed: Sequence[str], edited: _Places
) -> Pins:
    """The pins of a commit that is not checked out, and differs from `like` in `changed`."""
    with tempfile.TemporaryDirectory() as folder:
        for file in {*changed, *_pin_files_beside(session, like, changed)}:
            with contextlib.suppress(GitError):  # it has no such file
                text = session.repository.run("cat-file", "blob", f"{commit}:{file}")
                (path := Path(folder, file)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(os.fsencode(text))
        return _pins_in(session, Path(folder), changed, edited)


def _projects_in(checkout: Path) -> set[str]:
    """A pin on one of these would put a published copy in place of the commit's code."""
    projects = {own.project for each in copies.own_packages(checkout).values() for own in each}
    names = (distribution_name(project) for project in projects if project)
    return {canonicalize_name(name) for name in names if name}


def _is_used(session: Session, name: str) -> bool:
    """A lock also lists the tools that check the project, and packages for other systems."""
    if name in session.store(HEAD).installed:
        return True
    pattern = rf"^ *(import|from) {name.replace('-', '[_.]')}([ .,]|$)"
    try:
        session.repository.run("grep", "-qiE", "--untracked", pattern, "--", "*.py")
    except GitError:
        return False
    return True
