#!/usr/bin/env python3
"""Score change-point detectors on planted steps. See docs/figures.md.

Without RESULTS the noise is that of tests/yardstick/make_history.py. With an asv results folder it
is the noise of that history. Apache Otava takes part if it is installed.
"""

import argparse
import importlib.util
import itertools
import sys
import time
import zlib
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from asv.step_detect import detect_steps
from scipy.ndimage import median_filter

sys.path.insert(0, str(Path(__file__).parents[1]))

from stepwatch.history.storage.reader import DamagedError, parse_result
from stepwatch.stats.change_points.detect import find_changes
from tests.yardstick.make_history import make_series, plant_steps, score

LENGTH = 300
THRESHOLD = 0.02
LEVEL_POINTS = 61


def real_noise(results: Path, half: int) -> list[np.ndarray]:
    """Stretches of log values in date order, less their running median.

    The median takes out the history's own lasting steps without favouring any detector.
    Benchmarks fall into two halves by name, so that one can be tuned on and the other scored.
    """
    points = defaultdict(list)
    for path in sorted(results.glob("*/*-*.json")):
        try:
            file = parse_result(path.read_bytes(), str(path))
        except DamagedError as error:
            print(f"skipped {path}: {error}", file=sys.stderr)
            continue
        for name, row in file.rows.items():
            if zlib.crc32(name.encode()) % 2 == half:
                for params, cell in row.cells.items():
                    if 0 < (value := cell.get("result") or 0) < np.inf:
                        key = path.parent.name, file.header["env_name"], name, row.version, params
                        points[key].append((file.header["date"], value))
    stretches = []
    for dated in points.values():
        values = np.log([value for _, value in sorted(dated, key=lambda point: point[0])])
        noise = values - median_filter(values, LEVEL_POINTS, mode="reflect")
        stretches += [noise[i : i + LENGTH] for i in range(0, len(noise) - LENGTH + 1, LENGTH)]
    return stretches


def make_cases(noise: list[np.ndarray] | None, count: int, seed: int) -> list:
    """Series with their true steps. Every other one is flat."""
    rng = np.random.default_rng(seed)
    if noise is None:
        return [make_series(i, LENGTH, rng) for i in range(count)]
    chosen = rng.permutation(len(noise))[:count]
    return [plant_steps(i, noise[each].copy(), rng) for i, each in enumerate(chosen)]


def reaches(before: float, after: float) -> bool:
    return abs(np.log(after / before)) >= np.log1p(THRESHOLD)


def stepwatch(values: np.ndarray) -> list[int]:
    return [change.index for change in find_changes(values, threshold=THRESHOLD)]


def asv(values: np.ndarray) -> list[int]:
    levels = detect_steps(values.tolist())
    return [new[0] for old, new in itertools.pairwise(levels) if reaches(old[2], new[2])]


def otava(values: np.ndarray, **options: float) -> list[int]:
    from otava.analysis import compute_change_points

    found, _ = compute_change_points(values.tolist(), **options)
    return [each.index for each in found if reaches(each.stats.mean_1, each.stats.mean_2)]


def judge(detector, cases: list) -> dict[str, float]:
    started_s = time.process_time()
    found = {i: detector(values) for i, (values, _) in enumerate(cases)}
    cost_ms = 1000 * (time.process_time() - started_s) / len(cases)
    return score({i: steps for i, (_, steps) in enumerate(cases)}, found) | {"ms": cost_ms}


def show(name: str, scores: dict[str, float]) -> None:
    line = "precision {precision:.3f}  recall {recall:.3f}  F1 {f1:.3f}  {ms:.1f} ms a series"
    print(f"{name:<40}", line.format(**scores), flush=True)


def time_long_series() -> None:
    rng = np.random.default_rng(0)
    for length, count in ((1_000, 500), (10_000, 48)):
        scores = judge(stepwatch, [make_series(i, length, rng) for i in range(count)])
        show(f"{count} series of {length} points", scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, metavar="RESULTS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101])
    parser.add_argument("--series", type=int, default=400, help="for each seed")
    parser.add_argument("--half", type=int, choices=[0, 1], default=1, help="0 was tuned on")
    parser.add_argument("--tune-otava", action="store_true", help="also its best of 12 settings")
    parser.add_argument("--speed", action="store_true", help="only time long series")
    arguments = parser.parse_args()
    if arguments.speed:
        time_long_series()
        return
    noise = real_noise(arguments.results, arguments.half) if arguments.results else None
    if noise is not None and len(noise) < 2:
        parser.error(f"{arguments.results} has too few series of {LENGTH} results")
    cases = [case for seed in arguments.seeds for case in make_cases(noise, arguments.series, seed)]
    print(f"{len(cases)} series, {sum(len(steps) for _, steps in cases)} steps")
    show("stepwatch", judge(stepwatch, cases))
    show("asv", judge(asv, cases))
    if importlib.util.find_spec("otava") is None:
        print("Otava is left out. `pip install apache-otava` adds it.")
        return
    show("Otava", judge(otava, cases))
    if arguments.tune_otava:
        tried = {
            f"Otava, window {window}, p {p:g}": partial(otava, window_len=window, max_pvalue=p)
            for window, p in itertools.product((50, 100, 300), (1e-5, 1e-10, 1e-15, 1e-25))
        }
        scores = {name: judge(detector, cases) for name, detector in tried.items()}
        show(*max(scores.items(), key=lambda item: item[1]["f1"]))


if __name__ == "__main__":
    main()
