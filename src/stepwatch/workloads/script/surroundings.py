"""What a script finds around its copy of the commit, such as `../data` and `.venv`."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from stepwatch.guard.rules import RULES_VARIABLE

LEVELS = 2  # of folders above the repository


def links_around(copy: Path, tree: Path, home: Path, host: Path | None) -> dict[str, str]:
    """The target of each link. `home` is the measured environment, and `host` the project's."""
    links = dict(_neighbours(copy, tree)) if RULES_VARIABLE in os.environ else {}
    if host and (host := host.resolve()).is_relative_to(tree):
        place = copy / host.relative_to(tree)
        if not os.path.lexists(place):  # not all of `home`, which holds the checkout
            links |= {place / name: home / name for name in ("bin", "lib", "pyvenv.cfg")}
    return {str(link): str(target) for link, target in links.items()}


def make_links(links: Mapping[str, str]) -> None:
    """Makes the links in the script's own view, which takes them away again."""
    for link, target in links.items():
        with contextlib.suppress(FileExistsError):  # it is ours, or another rank was first
            Path(link).parent.mkdir(parents=True, exist_ok=True)
            Path(link).symlink_to(target)


def _neighbours(copy: Path, tree: Path) -> Iterator[tuple[Path, Path]]:
    """Each link to what lies beside the repository. Use them only under the guard."""
    for ours, theirs in zip(
        (copy, *copy.parents[: LEVELS - 1]), (tree, *tree.parents), strict=False
    ):
        with contextlib.suppress(OSError):  # a folder that may not be listed
            for neighbour in theirs.parent.iterdir():
                yield ours.parent / neighbour.name, ours if neighbour == theirs else neighbour
