"""Running a program under each form of the guard, in a folder that stands for the user's disk."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from stepwatch.environments.guarding import VIEWS_VARIABLE, GuardedPaths, guarding
from stepwatch.guard import supervisor
from tests.lacking import lacking

# The second is what anyone but root gets. It leaves no capability, and locks the machine's mounts.
_LAUNCHERS = {
    "view": [],
    "unprivileged view": ["unshare", "--user", "--map-user=1000", "--map-group=1000"],
    "portable": ["env", f"{VIEWS_VARIABLE}=0"],
    "python only": ["env", f"{VIEWS_VARIABLE}=0"],  # as on macOS
}
VIEWS = ("view", "unprivileged view")
every_guard = pytest.mark.parametrize("guard", _LAUNCHERS)
every_view = pytest.mark.parametrize("guard", VIEWS)
AS_ON_MACOS = "from stepwatch.guard import supervisor; supervisor.is_offered = lambda: False\n"
_START = "import stepwatch.guard.inside as guard; guard.start()\n"


def variables_for(guard):
    """For a whole command."""
    if guard == "portable":
        return {VIEWS_VARIABLE: "0"}
    _require_views()
    return {}


def require_supervisor():
    if not supervisor.is_offered():
        lacking("only Linux 5.8 or later lets one process judge another's system calls")


def _require_views():
    trial = ["unshare", "--user", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "x", "/tmp"]
    if sys.platform != "linux" or subprocess.run(trial, capture_output=True).returncode:
        lacking("this system allows no mounts in a user namespace")


def contents(folder):
    """All that a user could miss."""
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
            path.lstat().st_mode,
            path.is_file() and path.lstat().st_mtime_ns,
        )
        for path in folder.rglob("*")
    }


def run_guarded(guard, disk, *programs, **paths):
    """Each program's last line of output. A pair gives the side, which is else "base".

    They start in `disk`/own, which stands for stepwatch's folder.
    """
    if guard in VIEWS:
        _require_views()
    if guard == "portable":
        require_supervisor()
    (disk / "own").mkdir(exist_ok=True)
    sided = [each if isinstance(each, tuple) else ("base", each) for each in programs]
    request = json.dumps([guard, str(disk), sided, paths], default=str)
    command = [*_LAUNCHERS[guard], sys.executable, "-m", __name__, request]
    own = {"HOME": str(disk / "home"), "XDG_CACHE_HOME": "", "HF_HOME": str(disk / "hub")}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=os.environ | own, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _main(kind, disk, programs, paths):
    if kind == "python only":
        exec(AS_ON_MACOS)
    own = Path(disk, "own")
    listed = {name: list(map(Path, entries)) for name, entries in paths.items()}
    guarded = GuardedPaths(Path(disk, "tree"), [own], **listed)
    folder, lines = own / os.urandom(4).hex(), []
    with guarding(guarded, folder, own / "ledger") as guard:
        assert bool(guard.why_no_views) == (kind not in VIEWS), guard.why_no_views
        sides = {side: guard.enclose(side) for side in dict(programs)}
        for side, program in programs:
            command = [sys.executable, "-u", "-c", _START + textwrap.dedent(program)]
            options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            done = subprocess.run(command, cwd=own, env=os.environ | sides[side], **options)
            lines.append("")
            with contextlib.suppress(IndexError):
                lines[-1] = done.stdout.splitlines()[-1]
    print(json.dumps(lines))


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
