"""What a run had measured before `/stepwatch run` started it again.

A new attempt deletes the run's artifacts. The benchmarks that it leaves out must go on gating, so
the command keeps their results in an artifact of its own run.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from stepwatch.files import write_atomically
from stepwatch.github import names
from stepwatch.github.api import Api
from stepwatch.github.archives import read_artifact
from stepwatch.github.matrix import Part
from stepwatch.github.models import Artifact
from stepwatch.github.pull_request.part_file import MOST_BYTES, PartFile, parse_untrusted
from stepwatch.report.json_form import render_json


def save(out: Path, files: Iterable[PartFile]) -> None:
    for file in files:
        write_atomically(out / f"{file.part}.json", render_json(file))


def load(api: Api, run_id: int, parts: Sequence[Part], head: str) -> dict[str, PartFile]:
    """By the part's name. Raises ValueError with the reason."""
    listed = api.items(f"actions/runs/{run_id}/artifacts", Artifact, "artifacts")
    kept = [each for each in listed if each.name == names.EARLIER_ARTIFACT and not each.expired]
    files = read_artifact(api, kept[0], MOST_BYTES * len(parts)) if kept else {}
    return {
        part.name: parse_untrusted(files[f"{part.name}.json"], part.name, head)
        for part in parts
        if f"{part.name}.json" in files
    }


def overlay(earlier: PartFile, later: PartFile) -> PartFile:
    """`later` measured some of the benchmarks again."""
    comparison = later.comparison or earlier.comparison
    if earlier.comparison and later.comparison:
        rows = {row.name: row for row in (*earlier.comparison.results, *later.comparison.results)}
        comparison = msgspec.structs.replace(later.comparison, results=tuple(rows.values()))
    only = earlier.only and "|".join(dict.fromkeys([earlier.only, later.only or ""]))
    return msgspec.structs.replace(later, comparison=comparison, only=only)
