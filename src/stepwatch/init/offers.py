"""What a repository has that can be measured as it is: training scripts and pytest benchmarks."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stepwatch.config.pytest_paths import PytestPaths, is_test_folder
from stepwatch.git import listed_python_files
from stepwatch.init.scripts import TrainingScript, training_scripts

_LARGEST_FILE_BYTES = 2**20
_NOT_THE_PROJECT = {"third_party", "vendor", "venv", ".venv", "site-packages"}
_BENCHMARK = re.compile(
    rb"def test\w*\((?:[^()]|\([^()]*\))*?\b(codspeed_)?benchmark\b|mark\.(codspeed_)?benchmark\b"
)


@dataclass(frozen=True)
class Offers:
    scripts: tuple[TrainingScript, ...]  # the likeliest first
    pytest_paths: tuple[str, ...]


def find_offers(repository: Path, subdir: str | Path = "") -> Offers:
    """From the files' text alone. A script may need data and days, so none is run.

    Scripts are named from the project's folder, and pytest's paths from the repository's root.
    """
    root = repository / subdir
    sources = dict(_sources(root))
    everywhere = PytestPaths.read(["."])
    tests = {file: text for file, text in sources.items() if everywhere.may_hold_benchmarks(file)}
    benchmarks = [
        f for f, text in tests.items() if b"benchmark" in text and _BENCHMARK.search(text)
    ]
    others = {
        file: text
        for file, text in sources.items()
        if file not in tests and not {"test", "tests"} & set(file.parts)
    }
    paths = {PurePosixPath(subdir, _widest_place(file, benchmarks, tests)) for file in benchmarks}
    return Offers(
        scripts=tuple(training_scripts(root, others)),
        pytest_paths=tuple(f"./{p}" if str(p)[0] == "-" else str(p) for p in sorted(paths)),
    )


def _sources(root: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    for name in listed_python_files(root):
        file, path = PurePosixPath(name), root / name
        usable = _NOT_THE_PROJECT.isdisjoint(file.parts) and name.isprintable() and path.is_file()
        if usable and path.stat().st_size <= _LARGEST_FILE_BYTES:
            yield file, path.read_bytes()


def _widest_place(
    file: PurePosixPath, benchmarks: list[PurePosixPath], tests: Mapping[PurePosixPath, bytes]
) -> PurePosixPath:
    """A folder takes in later benchmarks too, but it should not take in the unit tests."""
    for folder in filter(is_test_folder, reversed(file.parents)):
        inside = [test for test in tests if test.is_relative_to(folder)]
        if folder.name.startswith("bench") or set(inside) <= set(benchmarks):
            return folder
    return file
