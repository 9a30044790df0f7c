"""A private view: the machine's files as they are, in which changes go to a folder of ours."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from . import mounts
from .rules import STEPS_VARIABLE, VIEW_VARIABLE


class NoView(Exception):
    """The system does not allow one. The argument says why."""


@contextlib.contextmanager
def private_view(folder: Path, steps: Sequence[Sequence[str]]) -> Iterator[dict[str, str]]:
    """Yields the variables that send a process there. The caller deletes `folder` afterwards."""
    folder.mkdir(parents=True)
    (steps_file := folder / "steps.json").write_text(json.dumps(steps))
    command = [sys.executable, "-I", "-S", mounts.__file__, str(steps_file)]
    with contextlib.ExitStack() as held:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as maker:
            assert maker.stdout and maker.stderr
            if not (kinds := maker.stdout.readline().split()):
                raise NoView(maker.stderr.read().strip())
            # A namespace lasts while it is open, so it needs no process of its own.
            namespaces = (Path(f"/proc/{maker.pid}/ns/{kind}") for kind in kinds)
            files = [held.enter_context(namespace.open("rb")) for namespace in namespaces]
        places = (f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in files)
        yield {VIEW_VARIABLE: " ".join(places), STEPS_VARIABLE: str(steps_file)}


@contextlib.contextmanager
def inner_view(folder: Path, kept: Iterable[str], private: str) -> Iterator[dict[str, str]]:
    """A fresh view over the one that this process is in, except at the paths that are `kept`.

    It also takes the changes to `private`, which is a folder of stepwatch's own.
    Where there can be none, the variables are empty, and a child stays in this process's view.
    """
    with contextlib.ExitStack() as held:
        variables = {}
        if steps_file := os.environ.get(STEPS_VARIABLE):
            steps = json.loads(Path(steps_file).read_text())
            steps += [(mounts.PRIVATE, private), *((mounts.REAL, path) for path in kept)]
            with contextlib.suppress(NoView):  # the kernel stacks only two file systems
                variables = held.enter_context(private_view(folder, steps))
        yield variables
