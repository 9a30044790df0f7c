"""The repositories that scenarios run in.

In each, the tag `base` is the code before the planted change, and `HEAD` is the code after it.
"""

import hashlib
import json
import random
import shutil
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from tests.yardstick.make_history import write_results
from tests.yardstick.make_repo import CONFIG, git, make_repo

PLANTED_LINE = ".git/planted"  # holds FILE:LINE of the last edit

_LIBRARY = """\
import json

ROUNDS = {rounds}
ROWS = [{{"id": number, "text": str(number) * 8}} for number in range(100)]


def work(index):
    for _ in range(ROUNDS.get(index, 20)):
        text = json.dumps(sorted(ROWS, key=lambda row: row["text"]))
    return len(text) * ROUNDS.get(index, 20)
"""
_PACKAGE = "def work():\n    return sorted(map(str, range({count})))\n"


class Input(Protocol):
    def build(self, repo: Path, mirrors: Path | None) -> None: ...


class Edit(NamedTuple):
    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Public:
    """A repository on github.com, at one commit."""

    name: str
    commit: str

    def build(self, repo: Path, mirrors: Path | None) -> None:
        source = f"https://github.com/{self.name}"
        if mirrors:
            mirror = mirrors / self.name.replace("/", "+")
            source = str(mirror / "repo" if (mirror / "repo").is_dir() else mirror)
        git(repo, "init", "--initial-branch", "main")
        git(repo, "fetch", "--no-tags", "--depth", "1", source, self.commit)
        git(repo, "reset", "--hard", self.commit)


@dataclass(frozen=True)
class Edited:
    """One commit adds `files` to `origin`, and the next makes the `edits`."""

    origin: Public | None
    files: Mapping[str, str]
    edits: Sequence[Edit] = ()
    other_files: int = 0

    def build(self, repo: Path, mirrors: Path | None) -> None:
        if self.origin:
            self.origin.build(repo, mirrors)
        _commit_base(repo, {**self.files, **_other_files(self.other_files)})
        for file, old, new in self.edits:
            before = (repo / file).read_text()
            if old not in before:
                raise ValueError(f"{file} lacks {old!r}")
            after = before.replace(old, new, 1)
            (repo / file).write_text(after)
            (repo / PLANTED_LINE).write_text(f"{file}:{_first_difference(before, after)}")
        _commit(repo, {})


@dataclass(frozen=True)
class Suite:
    """Benchmarks of 2 ms in plain Python. Commit `culprit` gives number 1 a quarter more work.

    They are asv's `time_` or `track_` functions, or pytest's tests, as `kind` says. `once.py` runs
    each of them once.
    """

    benchmarks: int
    kind: str = "time"
    commits: int = 1
    other_files: int = 0
    has_fault: bool = False  # number 2 has a set-up with the wrong arguments

    def build(self, repo: Path, mirrors: Path | None) -> None:
        files = {
            "lib.py": _LIBRARY.format(rounds={}),
            "once.py": f"import lib\nfor index in range({self.benchmarks}):\n    lib.work(index)\n",
        }
        _commit_base(repo, files | self._suite() | _other_files(self.other_files))
        culprit = self.commits * 2 // 3
        for number in range(self.commits):
            library = _LIBRARY.format(rounds={1: 25} if number >= culprit else {})
            _commit(repo, {"lib.py": f"{library}\n\nREVISION = {number}\n"})
            if number == culprit:
                git(repo, "tag", "culprit")

    def _suite(self) -> dict[str, str]:
        if self.kind == "test":
            function = "def test_{0}(benchmark):\n    benchmark(lib.work, {0})\n"
        else:
            function = f"def {self.kind}_{{0}}():\n    return lib.work({{0}})\n"
        text = "\n\n".join(["import lib\n", *map(function.format, range(self.benchmarks))])
        if self.has_fault:
            text += f"\n\n{self.kind}_2.setup = lambda missing: None\n"
        if self.kind == "test":
            return {"tests/test_speed.py": text, "asv.conf.json": config(pytest=["tests"])}
        return asv_suite(text)


@dataclass(frozen=True)
class Pins:
    """A commit raises the pin of every package. The new `package1` does a quarter more work."""

    packages: int

    def build(self, repo: Path, mirrors: Path | None) -> None:
        names = [f"package{number}" for number in range(self.packages)]
        calls = "".join(f"    {name}.work()\n" for name in names[:2])
        suite = f"import {', '.join(names)}\n\n\ndef time_work():\n{calls}"
        files = asv_suite(suite) | {"requirements.txt": "".join(f"{n}==1\n" for n in names)}
        _commit_base(repo, files | {".gitignore": ".asv/\n__pycache__/\nwheels/\n"})
        _commit(repo, {"requirements.txt": "".join(f"{name}==2\n" for name in names)})
        (repo / "wheels").mkdir()
        for name in names:
            _write_wheel(repo / "wheels", name, 1, count=20_000)
            _write_wheel(repo / "wheels", name, 2, count=25_000 if name == "package1" else 20_000)


@dataclass(frozen=True)
class History:
    """Stored results with 2% of noise. Every other series rises once, by 20% to 40%."""

    commits: int
    benchmarks: int

    @property
    def steps(self) -> dict[str, int]:
        """The first commit at the higher level, for each series that has one."""
        rng = random.Random(0)
        margin = self.commits // 5
        return {
            f"time_{number}": rng.randrange(margin, self.commits - margin)
            for number in range(1, self.benchmarks, 2)
        }

    def build(self, repo: Path, mirrors: Path | None) -> None:
        rng = np.random.default_rng(0)
        noise = rng.normal(0, 0.02, (self.benchmarks, self.commits))
        series = {f"suite.time_{number}": 0.01 * np.exp(row) for number, row in enumerate(noise)}
        for name, step in self.steps.items():
            series[f"suite.{name}"][step:] *= rng.uniform(1.2, 1.4)
        git(repo, "tag", "base", write_results(repo, series)[0])


@dataclass(frozen=True)
class Yardstick:
    """Small torch operations from a module of tests/yardstick, of which head slows some."""

    module: str
    operations: Sequence[str]
    slowdowns: Mapping[str, float] = field(default_factory=dict)

    def build(self, repo: Path, mirrors: Path | None) -> None:
        sides = [{}, self.slowdowns]
        base, _ = make_repo(repo, sides, module=self.module, operations=list(self.operations))
        git(repo, "tag", "base", base)


def config(**settings: object) -> str:
    matrix = {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}}
    return json.dumps(CONFIG | {"matrix": matrix, "stepwatch": settings}, indent=2)


def asv_suite(text: str) -> dict[str, str]:
    return {"asv.conf.json": config(), "benchmarks/__init__.py": "", "benchmarks/suite.py": text}


def fresh_copy(source: Input, repo: Path, cache: Path, mirrors: Path | None) -> None:
    """Puts the input at `repo`. It is built once, and again when its builder changes."""
    builders = [Path(__file__), *sorted(Path(__file__).parents[2].glob("tests/yardstick/*.py"))]
    recipe = repr(source) + "".join(path.read_text() for path in builders)
    built = cache / hashlib.sha256(recipe.encode()).hexdigest()[:16]
    if not built.exists():
        partial = built.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        source.build(partial, mirrors)
        git(partial, "gc", "--quiet")
        partial.rename(built)
    subprocess.run(["cp", "-a", built, repo], check=True)
    git(repo, "status")  # or the first timed git command would read every file again


def _commit_base(repo: Path, files: Mapping[str, str]) -> None:
    if not (repo / ".git").exists():
        git(repo, "init", "--initial-branch", "main")
        (repo / ".gitignore").write_text(".asv/\n__pycache__/\n")
    git(repo, "config", "gc.auto", "0")
    _commit(repo, files)
    git(repo, "tag", "base")


def _commit(repo: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
    git(repo, "add", "--all", "--force")  # a public repository may ignore what is added
    git(repo, "commit", "--allow-empty", "--message", "Change")


def _other_files(count: int) -> dict[str, str]:
    return {f"other/part{n // 100}/module{n}.py": f"NUMBER = {n}\n" for n in range(count)}


def _first_difference(before: str, after: str) -> int:
    lines = zip(before.splitlines(), after.splitlines(), strict=False)
    return next(number for number, (old, new) in enumerate(lines, 1) if old != new)


def _write_wheel(folder: Path, name: str, version: int, count: int) -> None:
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": _PACKAGE.format(count=count),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
