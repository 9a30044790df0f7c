"""The guard that needs nothing of the system: Python tells it of each change before it is made."""

from __future__ import annotations

import errno
import fcntl
import functools
import os
import shutil
import sys
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .import_hook import after_import
from .ledger import Ledger
from .rules import REFUSAL, WRITING, Rules, is_of_the_system, is_within

# Compiled code that opens a file by itself: a module, the function's name in it, and the position
# of the path. Each is wrapped where its callers look it up.
_NATIVE_WRITERS = (
    ("torch", "_C.PyTorchFileWriter.__init__", 1),
    ("torch", "_C.ScriptModule.save", 1),
    ("torch", "_C.ScriptFunction.save", 1),
    *((f"safetensors{part}", "serialize_file", 1) for part in ("", ".torch", ".numpy")),
)
_MLX_SUFFIXES = {
    "save": ".npy",
    "savez": ".npz",
    "savez_compressed": ".npz",
    "save_safetensors": ".safetensors",
    "save_gguf": ".gguf",
}


class PortableGuard:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._free = [*rules.own, *rules.writable, *rules.private]
        self._ledger = Ledger(rules.ledger)

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self.open,
            "sqlite3.connect": self._connect,
            "os.truncate": lambda path, length: self._write(path),
            "os.chmod": lambda path, mode, folder: self._set_metadata(path, folder),
            "os.chown": lambda path, user, group, folder: self._set_metadata(path, folder),
            "os.utime": lambda path, times, ns, folder: self._set_metadata(path, folder),
            "os.setxattr": lambda path, *_: self._set_metadata(path),
            "os.removexattr": lambda path, *_: self._set_metadata(path),
            "os.remove": self.remove,
            "os.rmdir": self.remove,
            "os.rename": self.rename,
            "os.mkdir": lambda path, mode, folder: self.create(path, folder),
            "os.link": lambda source, path, _, folder: self.create(path, folder),
            "os.symlink": lambda source, path, folder: self.create(path, folder),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(audit)
        for module, name, position in _NATIVE_WRITERS:
            after_import(module, functools.partial(self._wrap, name, position, ""))
        for name, suffix in _MLX_SUFFIXES.items():
            after_import("mlx.core", functools.partial(self._wrap, name, 0, suffix))

    def _wrap(self, name: str, position: int, suffix: str, module: Any) -> None:
        *owners, attribute = name.split(".")
        owner = functools.reduce(lambda outer, part: getattr(outer, part, None), owners, module)
        if (native := getattr(owner, attribute, None)) is None:
            return

        @functools.wraps(native)
        def guarded(*arguments: Any, **options: Any) -> Any:
            named = options.get("filename", options.get("file"))
            path = arguments[position] if position < len(arguments) else named
            if isinstance(path, (str, os.PathLike)):
                self._write(os.fsdecode(path).removesuffix(suffix) + suffix, keeps_content=False)
            return native(*arguments, **options)

        setattr(owner, attribute, guarded)

    def open(self, path: Any, mode: str | None, flags: int) -> None:
        if flags & os.O_EXCL and flags & os.O_CREAT:
            self.create(path)
        elif flags & WRITING:
            self._write(path, keeps_content=not flags & os.O_TRUNC)

    def _connect(self, database: Any) -> None:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            address = urllib.parse.urlsplit(name)
            harmless = {"mode=ro", "mode=memory", "immutable=1"} & set(address.query.split("&"))
            name = "" if harmless else urllib.parse.unquote(address.path)
        if name not in ("", ":memory:"):
            self._write(name)

    def _write(self, path: Any, folder: int = -1, keeps_content: bool = True) -> None:
        """To a file's content, through any links."""
        if isinstance(path, int):  # it was judged when it was opened
            return
        entry = _entry(path, folder)
        target = Path(os.path.realpath(entry))
        if target.exists() and not target.is_file():  # a device or a pipe
            return
        while entry.is_symlink() and is_within(str(entry), self._rules.own):
            onward = _entry(entry.parent / entry.readlink())
            if onward == entry or self._is_free(target):
                break
            if not is_within(str(onward), self._rules.own):
                _replace_with_copy(entry, keeps_content)
                return
            entry = onward
        self._permit(target)
        is_ours = not is_within(str(target), self._rules.writable)
        if is_ours and target.is_file() and target.stat().st_nlink > 1:
            _replace_with_copy(target, keeps_content)  # its other name may be the user's

    def _set_metadata(self, path: Any, folder: int = -1) -> None:
        if isinstance(path, int):
            return
        # The event does not say whether links are followed, but shutil's and pathlib's frames do.
        follows = sys._getframe(3).f_locals.get("follow_symlinks", True)
        target = Path(os.path.realpath(_entry(path, folder)))
        if follows and target.is_file():
            self._write(path, folder)
        elif not follows or target.is_dir():
            self.remove(target if follows else path, folder)

    def create(self, path: Any, folder: int = -1) -> None:
        if not isinstance(path, int) and not os.path.lexists(entry := _entry(path, folder)):
            self._permit(entry)

    def remove(self, path: Any, folder: int = -1) -> None:
        entry = _entry(path, folder)
        if entry.is_file() or entry.is_dir() or entry.is_symlink():  # and no socket or pipe
            self._permit(entry)

    def rename(
        self, source: Any, target: Any, source_folder: int = -1, target_folder: int = -1
    ) -> None:
        self.remove(source, source_folder)
        self._permit(_entry(target, target_folder))

    def _is_free(self, path: Path) -> bool:
        text = str(path)
        return is_of_the_system(text) or is_within(text, self._free) or "__pycache__" in path.parts

    def _permit(self, path: Path) -> None:
        """Raises PermissionError unless this may be made, or changed if it exists."""
        if self._is_free(path):
            return
        text, rules = str(path), self._rules
        if os.path.lexists(path):
            permitted = self._ledger.holds(text)
        else:  # the other side would find it in the linked folder
            permitted = not is_within(text, rules.linked) or is_within(text, rules.open_folders)
        if not permitted:
            with Path(rules.refusals).open("ab") as log:
                log.write(bytes(path) + b"\0")
            raise PermissionError(errno.EACCES, f"{REFUSAL}{text}, as it is not `writable`")
        self._ledger.add(text)


def _entry(path: Any, folder: int = -1) -> Path:
    """The name in its real folder. `folder` is a descriptor, where the path is relative to one."""
    full = Path(_path_of(folder) if folder >= 0 else "", os.fsdecode(path))
    if full.name in ("", ".."):
        return Path(os.path.realpath(full))
    return Path(os.path.realpath(full.parent), full.name)


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


def _replace_with_copy(path: Path, keeps_content: bool) -> None:
    if not path.exists():  # a link to nothing
        path.unlink()
        return
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    draft.touch()
    if keeps_content:
        shutil.copyfile(path, draft)
    shutil.copymode(path, draft)
    draft.replace(path)
