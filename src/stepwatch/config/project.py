"""Finding and reading `asv.conf.json`. Our own settings, under "stepwatch", are in settings.py."""

import difflib
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import pyjson5

from stepwatch.config.project_python import (
    environment_of,
    executable_of,
    named_python,
    usual_python,
)
from stepwatch.config.quantities import Fraction, Seconds, SecondsOrZero
from stepwatch.config.settings import Settings, read_settings
from stepwatch.errors import UserError

PLUGIN = ".stepwatch.asv_plugin"
FILE_NAMES = ("asv.conf.json", "asv.conf.jsonc")
MAX_BYTES = 256 * 1024
MAX_NESTING = 24
# No asv plugin is likely to own these, and outside "stepwatch" they would be ignored in silence.
_OFTEN_MISPLACED = (
    "threshold",
    "rule_out",
    "budget",
    "rules",
    "runners",
    "link",
    "writable",
    "fail_on_inconclusive",
    "pytest",
    "python",
)
_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?(?:\*/|\Z))|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|\S""",
    re.DOTALL,
)
_SMALLEST = (
    '{"version": 1, "project": "NAME", "repo": ".", "plugins": [".stepwatch.asv_plugin"], '
    '"environment_type": "overlay"}'
)


class AsvKeys(msgspec.Struct, frozen=True):
    """The keys of asv's that we rely on, with asv's defaults."""

    repo: str
    version: int
    project: str = "project"
    repo_subdir: str = ""
    branches: tuple[str | None, ...] = (None,)
    benchmark_dir: str = "benchmarks"
    env_dir: str = "env"
    results_dir: str = "results"
    html_dir: str = "html"
    show_commit_url: str = "#"
    environment_type: str | None = None
    launch_method: str | None = None
    default_benchmark_timeout: float | None = None
    plugins: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    matrix: dict[str, Any] = {}


@dataclass(frozen=True)
class Config:
    path: Path
    document: Mapping[str, Any]
    asv: AsvKeys
    settings: Settings
    flagged: frozenset[str] = frozenset()  # the limits that were given on the command line
    given_python: str | None = None  # on the command line

    def locate(self, relative: str) -> Path:
        """Paths in the file are relative to its folder."""
        return (self.path.parent / relative).resolve()

    @property
    def root(self) -> Path:
        """The working tree, or the file's own folder where "repo" is a URL."""
        return root if (root := self.locate(self.asv.repo)).is_dir() else self.path.parent

    @property
    def named_python(self) -> str | None:
        return self.given_python or named_python(self.settings.python, self.root)

    @property
    def python(self) -> str:
        return self.named_python or usual_python(self.root / self.asv.repo_subdir, self.root)

    @property
    def suite_dir(self) -> Path:
        return self.locate(self.asv.benchmark_dir)

    @property
    def results_dir(self) -> Path:
        return self.locate(self.asv.results_dir)

    @property
    def html_dir(self) -> Path:
        return self.locate(self.asv.html_dir)

    @property
    def mirror_dir(self) -> Path:
        """Where a "repo" that is a URL is mirrored."""
        return self.work_dir / "mirror.git"

    @property
    def work_dir(self) -> Path:
        """Where our checkouts, locks and caches live. Deleting it loses nothing."""
        return self.locate(self.asv.env_dir) / "stepwatch"

    @property
    def scratch_dirs(self) -> list[Path]:
        """Where builds and benchmarks write, and so need room."""
        return [self.work_dir, Path(tempfile.gettempdir())]

    @property
    def output_dirs(self) -> list[Path]:
        results = self.results_dir
        # Not all of env_dir: asv's default for it, env, may also be one of the project's packages.
        environments = [path.parent for path in self.work_dir.parent.glob("*/asv-env-info.json")]
        return [self.work_dir, *environments, results, records_dir(results), self.html_dir]

    @property
    def generated_paths(self) -> list[Path]:
        """What may lie in the working tree without being uncommitted work."""
        homes = filter(None, [Path(sys.prefix).resolve(), environment_of(self.python)])
        return [*self.output_dirs, *homes]

    def overriding(
        self,
        *,
        threshold: float | None = None,
        rule_out: float | None = None,
        budget_s: float | None = None,
        overtime_s: float | None = None,
        link: Iterable[str] = (),
        writable: Iterable[str] = (),
        affected: bool | None = None,
        jobs: int | None = None,
        python: str | None = None,
    ) -> Self:
        """This configuration, with what was given on the command line."""
        if jobs is not None and jobs < 1:
            raise UserError(f"jobs is {jobs}. Give 1 or more.")
        if python is not None and not python.strip():  # as from a variable that is not set
            raise UserError("--python got an empty path. Name a Python, or its environment.")
        links = (*self.settings.link, *map(self._from_root, link))
        document = dict(self.document)
        if links:  # an overlay reads them from there
            document["stepwatch"] = {**document.get("stepwatch", {}), "link": list(links)}
        settings = msgspec.structs.replace(
            self.settings,
            threshold=self.settings.threshold if threshold is None else Fraction(threshold),
            budget=self.settings.budget if budget_s is None else Seconds(budget_s),
            overtime=self.settings.overtime if overtime_s is None else SecondsOrZero(overtime_s),
            link=links,
            writable=(*self.settings.writable, *map(_absolute, writable)),
            affected=self.settings.affected if affected is None else affected,
            jobs=jobs or self.settings.jobs,
        )
        if rule_out is not None:
            asked = None if rule_out == math.inf else Fraction(rule_out)
            settings = msgspec.structs.replace(settings, rule_out=asked)
        limits = {"threshold": threshold, "rule_out": rule_out}
        flagged = self.flagged | {name for name, value in limits.items() if value is not None}
        given = executable_of(python, Path.cwd()) if python else self.given_python
        return replace(
            self, document=document, settings=settings, flagged=flagged, given_python=given
        )

    def with_flags(self, other: Settings) -> Settings:
        """Another commit's settings, under this command line."""
        given = {name: getattr(self.settings, name) for name in self.flagged}
        return msgspec.structs.replace(other, **given)

    def _from_root(self, typed: str) -> str:
        """A path as typed in the current folder, or else as from the repository's root."""
        root = self.locate(self.asv.repo)
        for start in (Path.cwd(), root):
            path = start / Path(typed).expanduser()
            path = Path(os.path.normpath(path.parent.resolve() / path.name))
            inside = root in path.parents and ".git" not in path.relative_to(root).parts
            if inside and path.exists():
                return str(path.relative_to(root))
        raise UserError(f"--link takes a file or folder inside {root}, and there is no {typed}.")


def _absolute(typed: str) -> str:
    if not typed.strip():  # as from a variable that is not set; it would mean the current folder
        raise UserError("--writable got an empty path. Name a file or a folder.")
    return str(Path(os.path.expanduser(typed)).absolute())  # noqa: PTH111


def means_overlay(environment_type: str | None, choice: str | None = None) -> bool:
    """An `existing` environment would measure the same code on both sides, so it does too."""
    chosen = (choice or "").startswith("overlay")
    return chosen or environment_type in (None, "", "existing", "overlay")


def records_dir(results_dir: Path) -> Path:
    """For our own records. Beside asv's folder, since asv warns of files that it does not know."""
    results_dir = results_dir.resolve()
    return results_dir.with_name(f"{results_dir.name}-stepwatch")


def find_config(start: Path) -> Path | None:
    """Look in `start` and above, up to the repository's root and one level below that."""
    for folder in (start, *start.parents):
        found = [folder / name for name in FILE_NAMES if (folder / name).is_file()]
        at_root = (folder / ".git").exists()
        if at_root and not found:
            found = sorted(path for name in FILE_NAMES for path in folder.glob(f"*/{name}"))
        if len(found) > 1:
            raise UserError(f"found both {found[0]} and {found[1]}. Choose one with --config.")
        if found or at_root:
            return found[0] if found else None
    return None


def load_config(place: Path | None = None) -> Config:
    """`place` is the file, or a folder to look from. The default is the current folder."""
    place = place or Path.cwd()
    path = find_config(place.resolve()) if place.is_dir() else place
    if path is None:
        raise UserError(
            f"found no asv.conf.json in {place} or above. Run `stepwatch init` in the repository, "
            "or pass --config FILE."
        )
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}. Check --config.") from None
    return parse_config(content, path.resolve())


def parse_config(content: bytes, path: Path) -> Config:
    return config_from(_parse_document(content, path), path)


def config_from(document: Any, path: Path) -> Config:
    """Checks a parsed file. Its relative paths start from the folder of `path`."""
    try:
        asv = msgspec.convert(document, AsvKeys)
    except msgspec.ValidationError as error:
        raise UserError(f"{path}: {error}. The smallest valid file is {_SMALLEST}") from None
    if asv.version != 1:
        raise UserError(f'{path}: "version" is the version of asv\'s format. Set it to 1.')
    if not asv.branches:
        raise UserError(f'{path}: "branches" is empty. Name the main branch, as in ["main"].')
    try:
        _refuse_stray_keys(document)
        return Config(path, document, asv, read_settings(document.get("stepwatch", {})))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def tokens(text: str) -> Iterator[re.Match[str]]:
    """The strings and other characters of a JSON5 text, without its comments and spaces."""
    return (token for token in _TOKEN.finditer(text) if not token["comment"])


def repeated_key(text: str) -> str | None:
    """The first key that stands twice in one object of a valid JSON5 text."""
    objects: list[set[str]] = []
    word = ""
    for token in (found[0] for found in tokens(text)):
        if token == "{":
            objects.append(set())
        elif token == "}":
            objects.pop()
        elif token == ":":
            (key,) = pyjson5.decode(f"{{{word}: 0}}")
            if key in objects[-1]:
                return str(key)
            objects[-1].add(key)
        word = "" if token in ("{", ",", ":") else word + token
    return None


def _refuse_stray_keys(document: Mapping[str, Any]) -> None:
    for key in document:
        if key in _OFTEN_MISPLACED:
            raise UserError(f'"{key}" has no effect at the top level. Move it into "stepwatch".')
        if key != "stepwatch" and difflib.get_close_matches(
            key.lower(), ["stepwatch"], cutoff=0.85
        ):
            raise UserError(f'there is no setting "{key}". Did you mean "stepwatch"?')


def _refuse_deep_nesting(text: str, path: Path) -> None:
    depth = 0
    for token in tokens(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > MAX_NESTING:
            raise UserError(f"{path} is nested over {MAX_NESTING} deep. Is it the right file?")


def _parse_document(content: bytes, path: Path) -> Any:
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 1024} KiB. Is it the right file?")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    _refuse_deep_nesting(text, path)
    try:
        return pyjson5.decode(text)  # asv's parser takes 50 ms for each kilobyte
    except pyjson5.Json5DecoderException as error:
        raise UserError(f"{path} is not valid JSON: {_fault(error, text)}. Correct it.") from None


def _fault(error: pyjson5.Json5DecoderException, text: str) -> str:
    """The parser's message, with a line and a column in place of its offset."""
    problem, _, rest = str(error.message).partition(" near ")
    problem = re.sub(r"U\+(\w+)", lambda code: repr(chr(int(code[1], 16))), problem)
    problem = re.sub(r"\bb'([^']+)'", r"\1", problem).removesuffix(" starting")
    *lines, last = text[: int(rest.partition(",")[0] or 0)].split("\n")
    return f"line {len(lines) + 1}, column {len(last)}: {problem}"
