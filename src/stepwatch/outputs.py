"""The files that a user asks a command to write: plain ones, links, pipes, devices, and `-`."""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TextIO

from stepwatch.errors import UserError
from stepwatch.files import check_writable_folder, explaining_errors, write_atomically

Output = tuple[Path | None, Callable[[], str]]  # where, if it was asked for, and its text


def check_outputs(*paths: Path | None) -> None:
    """Before measuring, so that minutes of it are not lost to a typing error."""
    taken: set[object] = set()
    for path in filter(None, paths):
        with explaining_errors(f"cannot write {path}"):
            place = _standard_stream(path) or _checked_file(path)
        if place and place in taken:
            raise UserError(f"two outputs would go to {path}. Give each a file of its own.")
        taken.add(place)


def write_outputs(outputs: Iterable[Output], print_report: Callable[[TextIO], None]) -> None:
    """One that fails does not cost the others. The report makes way for an output on its stream."""
    asked = [(path, render) for path, render in outputs if path]
    streams = [_standard_stream(path) for path, _ in asked]
    failures: list[str] = []

    @contextlib.contextmanager
    def noting_failure(what: object) -> Iterator[None]:
        try:
            with explaining_errors(f"cannot write {what}"), contextlib.suppress(BrokenPipeError):
                yield
        except UserError as error:
            failures.append(str(error))

    def write(*, pipes: bool) -> None:
        for path, render in asked:
            with noting_failure(path):
                if _is_pipe(path) == pipes:
                    _write(path, render())

    write(pipes=False)
    with noting_failure("the report"):
        print_report(sys.stderr if sys.stdout in streams else sys.stdout)
    write(pipes=True)  # last, since one waits for its reader
    if failures:
        raise UserError("\n".join(failures))


def _write(path: Path, text: str) -> None:
    if stream := _standard_stream(path):
        stream.flush()
        stream.buffer.write(text.encode(errors="backslashreplace"))
        stream.flush()
    elif _is_replaceable(path):
        write_atomically(path.resolve(), text)
    else:
        # A descriptor such as /dev/fd/3 may be a log, which the shell has opened to add to.
        with path.open("ab" if _is_descriptor(path) else "wb") as file:
            file.write(text.encode(errors="backslashreplace"))


def _checked_file(path: Path) -> Path | None:
    """Where it leads, unless that is a pipe or a device, which several outputs may share."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        path.stat()  # a loop of links, or a name that is too long
    if _is_replaceable(path):
        check_writable_folder(path.resolve().parent, f"cannot write {path}")
    elif path.is_dir() or path.is_socket():
        kind = "folder" if path.is_dir() else "socket"
        raise UserError(f"cannot write {path}: it is a {kind}, not a file. Name a file.")
    elif not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return path.resolve() if path.is_file() or not path.exists() else None


def _is_replaceable(path: Path) -> bool:
    """Whether a new file can take its name, so that a failure leaves the old one whole."""
    if (state := _state(path)) is None:
        return True
    folder = path.resolve().parent
    plain = stat.S_ISREG(state.st_mode) and state.st_nlink == 1 and not _is_descriptor(path)
    # A file that is mounted into a container lies on another device than its folder.
    return plain and os.access(folder, os.W_OK) and folder.stat().st_dev == state.st_dev


def _is_pipe(path: Path) -> bool:
    return (state := _state(path)) is not None and stat.S_ISFIFO(state.st_mode)


def _is_descriptor(path: Path) -> bool:
    return path.parent.resolve() == Path("/dev/fd").resolve()


def _standard_stream(path: Path) -> TextIO | None:
    """Also by another name, such as /dev/stdout or the file that the shell sends it to."""
    if path == Path("-"):
        return sys.stdout
    if (state := _state(path)) is None or path.samefile(os.devnull):
        return None
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            if os.path.samestat(state, os.fstat(stream.fileno())):
                return stream
    return None


def _state(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except OSError:
        return None
