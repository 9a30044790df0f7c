"""Try stepwatch on this machine's CUDA or Apple GPU, and write a report. It needs no network.

    python -m tools.device_test [NAME ...] [--report FILE]

Without names it runs them all. Name an edit several times to repeat it. The card should be idle.
"""

import argparse
import itertools
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from stepwatch.backends.probing import probe_apart
from tests.repos import run_module
from tools.device_test.card import try_the_card
from tools.device_test.comparisons import EDITS, compare_edits
from tools.device_test.compiled import compare_compiled
from tools.device_test.presets import run_presets
from tools.device_test.report import Line
from tools.device_test.simulation import compare_peaks

_ROOT = Path(__file__).parents[2]
_CUDA_ONLY = ("card", "ranks", "compile", "simulation")
_PARTS = ("card", "tests", "ranks", "compile", "presets", "simulation", *EDITS)


def run_tests(title: str, wanted: str) -> Iterator[Line]:
    folders = ("tests/backends", "tests/workloads")
    done = run_module("pytest", "--quiet", "--tb=short", "-k", wanted, *folders, cwd=_ROOT)
    summary = done.stdout.rpartition("short test summary info")[2].splitlines()[1:]
    shown = done.stdout + done.stderr if done.returncode else "\n".join(summary)
    yield Line(f"\n## {title}\n\n```text\n{shown}\n```", failed=bool(done.returncode))


def attempted(part: Iterator[Line]) -> Iterator[Line]:
    """A part that raises must not cost the others their turn on the device."""
    began = time.monotonic()
    try:
        yield from part
    except Exception:
        yield Line(f"\n**Failed:**\n\n```text\n{traceback.format_exc()}```", failed=True)
    yield Line(f"\nThis part took {time.monotonic() - began:.0f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Names: {', '.join(_PARTS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="NAME")
    parser.add_argument("--report", type=Path, default=Path(".asv/device-test.md"))
    options = parser.parse_args()
    parts = options.parts or _PARTS
    if unknown := set(parts) - set(_PARTS):
        parser.error(f"there is no {min(unknown)}. Choose from {', '.join(_PARTS)}.")
    backend = "mps" if sys.platform == "darwin" else "cuda"
    if backend != "cuda":
        if unfit := set(options.parts) & set(_CUDA_ONLY):
            parser.error(f"{min(unfit)} needs a CUDA device.")
        parts = [part for part in parts if part not in _CUDA_ONLY]
    (probe,) = probe_apart(sys.executable, [backend], timeout_s=120)
    if probe.absent:
        parser.error(f"it needs a CUDA or Apple GPU: {probe.absent}")

    versions = ", ".join(f"{name} {version}" for name, version in probe.versions.items())
    own_tests = "cuda and not nccl" if backend == "cuda" else "mps or mlx"
    runs = {
        "card": try_the_card(),
        "tests": run_tests("Tests", own_tests),
        "ranks": run_tests("Ranks", "nccl"),
        "compile": compare_compiled(backend),
        "presets": run_presets(backend),
        "simulation": compare_peaks(probe.device),
    }
    chosen = [run for name, run in runs.items() if name in parts]
    if edits := [part for part in parts if part in EDITS]:
        chosen.append(compare_edits(edits, backend))
    heading = Line(f"# stepwatch on {probe.device}\n\n{versions}")
    lines = itertools.chain([heading], *map(attempted, chosen))
    failed = False
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with options.report.open("w") as report:
        for line in lines:
            failed |= line.failed
            for stream in (report, sys.stdout):
                print(line.text, file=stream, flush=True)
    sys.exit(f"Something failed: see {options.report}." if failed else 0)


main()
