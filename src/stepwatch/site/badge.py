"""The badge that a README can show."""

from typing import NamedTuple

from stepwatch.site.model import Site

_GREEN, _AMBER, _RED, _GREY = "#14703f", "#855a00", "#b5301f", "#61666e"


class Badge(NamedTuple):
    message: str
    colour: str


def badge_of(site: Site) -> Badge:
    """The badge, which counts what the overview's heading counts."""
    if not site.worse_lines:
        if site.doubtful_lines:
            return Badge(f"{len(site.doubtful_lines):,} may be worse", _AMBER)
        if site.is_too_short:
            return Badge("too few results", _GREY)
        return Badge("nothing worse", _GREEN)
    is_known = all(line.is_excused for line in site.worse_lines)
    return Badge(f"{len(site.worse_lines):,} worse", _AMBER if is_known else _RED)
