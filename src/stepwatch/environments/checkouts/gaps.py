"""What a checkout had to do without. It is only fatal where a benchmark may have needed it."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from stepwatch.text import some_of

_WORDING = {
    "pointer": "Git LFS has no content for {}",
    "submodule": "The submodule {} is missing",
}


@dataclass(frozen=True)
class Gap:
    kind: Literal["pointer", "submodule"]
    paths: tuple[str, ...]  # from the checkout's root
    remedy: str
    command: tuple[str, ...] = ()  # ends the remedy; for Git LFS, its last word is the commit

    def __str__(self) -> str:
        command = f" `{shlex.join(self.command)}`" if self.command else ""
        missing = _WORDING[self.kind].format(some_of(self.paths, 3))
        return f"{missing}. {self.remedy}{command}."

    def under(self, folder: str) -> Self:
        return replace(self, paths=tuple(f"{folder}/{path}" for path in self.paths))

    def may_explain(self, other_side: Path | None, its_gaps: set[str]) -> bool:
        if self.kind == "submodule":
            return True
        # Pointers that both sides have are no reason for one side to fail alone.
        unshared = (path for path in self.paths if path not in its_gaps)
        return other_side is not None and any((other_side / path).exists() for path in unshared)


def merged(gaps: Iterable[Gap]) -> list[Gap]:
    """The gaps of several checkouts. One command fetches the LFS files of all their commits."""
    found: dict[object, Gap] = {}
    for gap in gaps:
        key = gap.command[:-1] if gap.kind == "pointer" else gap
        if (known := found.setdefault(key, gap)).command != gap.command:
            paths = tuple(dict.fromkeys(known.paths + gap.paths))
            found[key] = replace(known, paths=paths, command=known.command + gap.command[-1:])
    return list(found.values())
