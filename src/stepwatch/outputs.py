"""The files that a user asks a command to write, where `-` is standard output."""

import contextlib
import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, explaining_errors

Output = tuple[Path | None, Callable[[], str]]  # where, if it was asked for, and its text

_STANDARD_OUTPUT = (Path("-"), Path("/dev/stdout"), Path("/dev/fd/1"))


def check_outputs(*paths: Path | None) -> None:
    """Refuse paths that cannot be written, before minutes of measuring are lost to a typo."""
    taken: set[Path] = set()
    for path in filter(None, paths):
        with explaining_errors(f"cannot write {path}"):
            place = _checked_place(path)
        if place in taken and place != Path(os.devnull):
            raise UserError(f"two outputs would go to {path}. Give each a file of its own.")
        taken.add(place)


def write_outputs(outputs: Iterable[Output], print_report: Callable[[TextIO], None]) -> None:
    """Write every output that can be. The report makes way for one on standard output."""
    asked = [(path, render) for path, render in outputs if path]
    failures: list[str] = []

    @contextlib.contextmanager
    def noting_failure(what: object) -> Iterator[None]:
        try:
            with explaining_errors(f"cannot write {what}"), contextlib.suppress(BrokenPipeError):
                yield
        except UserError as error:
            failures.append(str(error))

    for path, render in asked:
        with noting_failure(path):
            _write(path, render())
    with noting_failure("the report"):
        is_taken = any(path in _STANDARD_OUTPUT for path, _ in asked)
        print_report(sys.stderr if is_taken else sys.stdout)
    if failures:
        raise UserError("\n".join(failures))


def _checked_place(path: Path) -> Path:
    """Where it leads, after any links."""
    if path in _STANDARD_OUTPUT:
        return _STANDARD_OUTPUT[0]
    try:
        path.stat()
    except FileNotFoundError:
        check_writable_folder(path.resolve().parent, f"cannot write {path}")
        return path.resolve()
    if path.is_dir() or path.is_socket():
        raise UserError(f"cannot write {path}: it is not a file. Name a file.")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return path.resolve()


def _write(path: Path, text: str) -> None:
    """Write in place, so that a link, a pipe or a device stays what it is."""
    content = text.encode(errors="backslashreplace")
    if path in _STANDARD_OUTPUT:
        sys.stdout.buffer.write(content)
        sys.stdout.flush()
        return
    path.resolve().parent.mkdir(parents=True, exist_ok=True)
    # A descriptor may be a log, which the shell has opened to add to.
    is_descriptor = str(path).startswith(("/dev/fd/", "/dev/stderr"))
    with path.open("ab" if is_descriptor else "wb") as file:
        file.write(content)
