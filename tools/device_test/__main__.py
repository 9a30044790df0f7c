"""Try stepwatch on this machine's CUDA or Apple GPU, and write a report. It needs no network.

    python -m tools.device_test [card] [tests] [presets] [simulation] [EDIT ...] [--report FILE]

Without names it runs them all. Name an edit several times to repeat it. The card should be idle.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from stepwatch.backends.probing import probe_apart
from tests.repos import run_module
from tools.device_test.card import try_the_card
from tools.device_test.comparisons import EDITS, compare_edits
from tools.device_test.presets import run_presets
from tools.device_test.report import Line
from tools.device_test.simulation import compare_peaks

_ROOT = Path(__file__).parents[2]
_CUDA_ONLY = ("card", "simulation")
_PARTS = ("card", "tests", "presets", "simulation", *EDITS)


def run_tests(backend: str) -> Iterator[Line]:
    folders = ("tests/backends", "tests/workloads")
    wanted = "cuda" if backend == "cuda" else "mps or mlx"
    done = run_module("pytest", "--quiet", "--tb=short", "-k", wanted, *folders, cwd=_ROOT)
    shown = done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1]
    yield Line(f"## Tests\n\n```text\n{shown}\n```", failed=bool(done.returncode))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Edits: {', '.join(EDITS)}",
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
    lines = itertools.chain(
        [Line(f"# stepwatch on {probe.device}\n\n{versions}\n")],
        try_the_card() if "card" in parts else (),
        run_tests(backend) if "tests" in parts else (),
        run_presets(backend) if "presets" in parts else (),
        compare_peaks(probe.device) if "simulation" in parts else (),
        compare_edits([part for part in parts if part in EDITS], backend),
    )
    failed = False
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with options.report.open("w") as report:
        for line in lines:
            failed |= line.failed
            for stream in (report, sys.stdout):
                print(line.text, file=stream, flush=True)
    sys.exit(f"Something failed: see {options.report}." if failed else 0)


main()
