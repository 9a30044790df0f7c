"""Which backends run on this machine, as STEPWATCH_BACKENDS chooses."""

import os
from collections.abc import Mapping

from stepwatch.backends import Absent, Backend, open_backend, parse_backend
from stepwatch.errors import UserError

PRESET_VARIABLE = "STEPWATCH_PRESET"
AUTOMATIC = ("cuda", "mps", "cpu")


def selected_backends(variables: Mapping[str, str] | None = None) -> tuple[str, ...]:
    """The backends that are listed. With none, the choice is left to what is present."""
    variables = os.environ if variables is None else variables
    names = variables.get("STEPWATCH_BACKENDS", "").replace(",", " ").split()
    try:
        return tuple(map(parse_backend, names))
    except UserError as error:
        raise UserError(f"STEPWATCH_BACKENDS: {error}") from None


def open_selected(name: str) -> Backend:
    """The backend for one cell; `auto` is torch's fastest device that can run.

    One that is not selected, or merely absent, raises `Absent` and so skips. One that the
    environment names must be there: a GPU runner that has lost its GPU may not pass in silence.
    """
    selected = selected_backends()
    candidates = AUTOMATIC if name == "auto" else (parse_backend(name),)
    reason = Absent(f"STEPWATCH_BACKENDS does not list {' or '.join(candidates)}")
    for candidate in candidates:
        if selected and candidate not in selected:
            continue
        try:
            return open_backend(candidate)
        except Absent as absent:
            if selected:
                raise UserError(
                    f"STEPWATCH_BACKENDS asks for {candidate}, but {absent}. Repair that, or take "
                    f"{candidate} off the list."
                ) from None
            reason = absent
    raise reason
