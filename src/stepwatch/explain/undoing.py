"""The edit that is responsible, found by undoing the diff's hunks in head's checkout."""

import contextlib
import difflib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from stepwatch.explain.line_diff import likeness

_MAY_BE_READ = (".py", ".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".ini", ".sh")
_LARGEST_BYTES = 1 << 20
_MOST_LINES_TRIED, _MOST_LINES_PAIRED = 12, 2500
_ALIKE = 0.6


class Effect(IntEnum):
    """What undoing some edits does to head's numbers."""

    NONE = 0
    FAILS = 1  # they cannot be undone without others
    CHANGES = 2
    REPAIRS = 3


class Edit(NamedTuple):
    file: str
    start: int  # in head, from 0
    new: Sequence[bytes]
    old: Sequence[bytes]

    @property
    def line(self) -> int:
        """Its first line that has code. For a removal, the line that follows."""
        return self.start + 1 + next((at for at, text in enumerate(self.new) if _code(text)), 0)

    @property
    def text(self) -> str:
        added, removed = (next(filter(_code, own), b"") for own in (self.new, self.old))
        return (added or b"removed: " + removed.strip()).decode(errors="replace").strip()


def edits_between(base: Path, head: Path, files: Iterable[str]) -> list[Edit]:
    edits = []
    for file in sorted({file for file in files if file.endswith(_MAY_BE_READ)}):
        if not all(_is_own_text(root, file) for root in (base, head)):
            continue
        old, new = ((root / file).read_bytes().splitlines(keepends=True) for root in (base, head))
        for tag, *ends in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            edit = Edit(file, ends[2], new[ends[2] : ends[3]], old[ends[0] : ends[1]])
            if tag != "equal" and _codes(edit.old) != _codes(edit.new):
                edits.append(edit)
    return edits


class Undoing:
    def __init__(self, checkout: Path, try_head: Callable[[], Effect]) -> None:
        self._found: list[tuple[Effect, Edit]] = []
        self.harmless: list[Edit] = []
        self._checkout = checkout
        self._try_head = try_head
        self._times = itertools.count(1)

    def search(self, edits: Sequence[Edit], is_whole_change: bool = False) -> None:
        """Bisects the edits, of which the likeliest come first.

        Undoing half of a harmless pair changes the numbers too, so one that repairs them wins.
        """
        if len(edits) == 1 and is_whole_change:
            self._found = [(Effect.REPAIRS, edits[0])]
        elif edits and not self._narrow(edits[:1]):
            self._narrow(edits[1:])
        self._keep_the_best()
        for place, (effect, edit) in enumerate(self._found):
            lines = list(_single_lines(edit))[:_MOST_LINES_TRIED]
            telling = (line for line in lines if len(lines) > 1 and self._effect([line]) >= effect)
            self._found[place] = effect, _where_it_went(next(telling, edit), edits)

    def culprits(self) -> list[Edit]:
        """The edits with the greatest effect, as far as the search has got."""
        self._keep_the_best()
        return [edit for _, edit in self._found]

    def _keep_the_best(self) -> None:
        best = max((effect for effect, _ in self._found), default=Effect.NONE)
        self._found = [each for each in self._found if each[0] == best >= Effect.CHANGES]

    def _narrow(self, edits: Sequence[Edit]) -> bool:
        """Whether one of them repairs the numbers."""
        if not edits or not (effect := self._effect(edits)):
            self.harmless += edits
            return False
        if len(edits) == 1:
            self._found.append((effect, edits[0]))
            return effect is Effect.REPAIRS
        before, half = len(self._found), len(edits) // 2
        if self._narrow(edits[:half]) or self._narrow(edits[half:]):
            return True
        if effect is Effect.REPAIRS:  # only together
            _, first = max(self._found[before:], key=lambda each: each[0], default=(0, edits[0]))
            self._found.append((effect, first))
        return effect is Effect.REPAIRS

    def _effect(self, edits: Sequence[Edit]) -> Effect:
        with contextlib.ExitStack() as restoring:
            for file in {edit.file for edit in edits}:
                path = self._checkout / file
                text, changed_s = path.read_bytes(), path.stat().st_mtime
                restoring.callback(_write, path, text, changed_s)
                lines = text.splitlines(keepends=True)
                for edit in sorted((e for e in edits if e.file == file), reverse=True):
                    lines[edit.start : edit.start + len(edit.new)] = edit.old
                # Python tells bytecode from its source by the size and the whole seconds.
                _write(path, b"".join(lines), changed_s - next(self._times))
            return self._try_head()


def _single_lines(edit: Edit) -> Iterator[Edit]:
    """Each line that was changed, and then each that was added or removed."""
    old, new = (
        {at: text for at, text in enumerate(own) if _code(text)} for own in (edit.old, edit.new)
    )
    alike = [
        (_likeness(old[was], new[at]), was, at)
        for was, at in itertools.islice(itertools.product(old, new), _MOST_LINES_PAIRED)
    ]
    for share, was, at in sorted(alike, reverse=True):
        if share >= _ALIKE and was in old and at in new:
            before, after = old.pop(was), new.pop(at)
            if _code(before) != _code(after):
                yield Edit(edit.file, edit.start + at, [after], [before])
    yield from (Edit(edit.file, edit.start + at, [text], []) for at, text in new.items())
    for was, text in old.items():
        yield Edit(edit.file, edit.start + min(was, len(edit.new)), [], [text])


def _where_it_went(edit: Edit, edits: Sequence[Edit]) -> Edit:
    """The added line that a removed one became, if it was both moved and changed."""
    if edit.new or len(edit.old) != 1:
        return edit
    added = [
        Edit(edit.file, other.start + at, [text], [])
        for other in edits
        for at, text in enumerate(other.new if other.file == edit.file else ())
    ]
    best = max(added, key=lambda line: _likeness(edit.old[0], line.new[0]), default=edit)
    return best if best.new and _likeness(edit.old[0], best.new[0]) >= _ALIKE else edit


def _likeness(first: bytes, second: bytes) -> float:
    return likeness(*(_code(text).strip().decode(errors="replace") for text in (first, second)))


def _is_own_text(root: Path, file: str) -> bool:
    """Whether it is a small file and no link, which would lead to the user's own file."""
    path = root / file
    is_own = path.is_file() and path.resolve() == root.resolve() / file
    return is_own and path.stat().st_size <= _LARGEST_BYTES and path.stat().st_nlink == 1


def _write(path: Path, text: bytes, changed_s: float) -> None:
    path.write_bytes(text)
    os.utime(path, (changed_s, changed_s))


def _code(line: bytes) -> bytes:
    return b"" if line.lstrip().startswith(b"#") else line.partition(b"  # ")[0].rstrip()


def _codes(lines: Sequence[bytes]) -> list[bytes]:
    return [code for line in lines if (code := _code(line))]
