"""Which packages each side of a pairing needs of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stepwatch.environments.dependencies import dependency_files
from stepwatch.environments.packages.pins import Pins, holds_pins, read_pins
from stepwatch.environments.packages.store import Package, PackagesUnavailable
from stepwatch.git import GitError
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD, Side


class SideLacksPackages(PackagesUnavailable):
    def __init__(self, label: str, error: PackagesUnavailable) -> None:
        super().__init__(f"{label} needs packages of its own, but stepwatch {error}")
        self.label = label


def pin_files(session: Session, changed: Sequence[str]) -> list[str]:
    """Those that are the project's own, and not an example's or the documentation's."""
    config, root = session.config, session.repository.path
    if not (config.settings.pins and session.shares_packages):
        return []
    homes = (root, root / config.asv.repo_subdir, config.path.parent, Path.cwd().resolve())
    folders = {folder for home in homes for folder in (home, home / "requirements")}
    files = filter(holds_pins, dependency_files(changed))
    return [file for file in files if (root / file).parent in folders]


def own_packages(
    session: Session, sides: Mapping[str, Side], changed: Sequence[str]
) -> dict[str, Sequence[Package]]:
    """By the pins that differ between the sides, and by what was asked for one of them."""
    pins = {label: Pins() for label in sides}
    if files := pin_files(session, changed):
        host = session.store(HEAD).host
        python = {"python_version": host.version, "python_full_version": host.release}
        for label, side in sides.items():
            # One that has not changed may still name an index, or lock a version.
            beside = (path for file in files for path in (side.checkout / file).parent.glob("*"))
            named = pin_files(session, [str(path.relative_to(side.checkout)) for path in beside])
            pins[label] = read_pins(side.checkout, named, python)
    old, new = pins[BASE].by_name, pins[HEAD].by_name
    differing = [name for name in {*old, *new} if old.get(name) != new.get(name)]
    needed = pins[BASE].needed | pins[HEAD].needed
    names = [name for name in differing if name in needed or _is_used(session, name)]
    laid: dict[str, Sequence[Package]] = {}
    for label, own in pins.items():
        asked = {name: own.by_name[name] for name in names if name in own.by_name}
        for each in map(Requirement, session.options.variant(label).requirements):
            asked[canonicalize_name(each.name)] = each
        try:
            laid[label] = (
                session.lay(label, list(asked.values()), own.sources_for(asked)) if asked else ()
            )
        except PackagesUnavailable as error:
            raise SideLacksPackages(label, error) from None
    return laid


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
