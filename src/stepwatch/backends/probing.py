"""Trying the backends in another process, since a bad driver can crash or hang its caller."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence

from stepwatch.backends import Probe, probe_backends
from stepwatch.errors import UserError

PROBING_MODULE = "stepwatch.backends.probing"
_MARK = "\nprobes: "


def probe_apart(
    command: Sequence[str],
    names: Sequence[str],
    timeout_s: float,
    variables: Mapping[str, str] | None = None,
) -> list[Probe]:
    """`command` runs `PROBING_MODULE`."""
    try:
        done = subprocess.run(
            [*command, *names],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise UserError("trying the devices hung. Check the GPU driver.") from None
    # A library may print too, even as Python ends.
    _, marked, answer = done.stdout.rpartition(_MARK)
    if done.returncode or not marked:
        raise UserError(
            f"trying the devices ended Python with code {done.returncode}. Check that torch or "
            f"MLX suits this machine and its driver.\n{done.stderr[-2000:]}"
        )
    return [Probe(**fields) for fields in json.loads(answer.partition("\n")[0])]


if __name__ == "__main__":
    print(_MARK + json.dumps([vars(probe) for probe in probe_backends(tuple(sys.argv[1:]))]))
