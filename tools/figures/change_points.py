"""Score stepwatch's and asv's change-point detectors on planted steps.

Without RESULTS the noise is that of tests/yardstick/make_history.py. With an asv results folder it
is the noise of that history.
"""

import argparse
import itertools
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from asv.step_detect import detect_steps
from scipy.ndimage import median_filter

from stepwatch import load_history
from stepwatch.stats.change_points.detect import find_changes
from tests.yardstick.make_history import make_series, plant_steps, score

SERIES, LENGTH, THRESHOLD = 400, 300, 0.02
_LEVEL_POINTS = 61


def real_noise(results: Path) -> list[np.ndarray]:
    """Stretches of log values in date order, less their running median.

    The median takes out the history's own lasting steps without favouring any detector.
    Benchmarks fall into two halves by name, and the half that stepwatch was tuned on is left out.
    """
    series = defaultdict(list)
    for row in sorted(load_history(results), key=lambda row: row["position"]):
        if zlib.crc32(row["benchmark"].encode()) % 2 and 0 < (row["value"] or 0) < np.inf:
            key = row["machine"], row["environment"], row["name"], row["version"]
            series[key].append(row["value"])
    stretches = []
    for key in sorted(series, key=str):
        values = np.log(series[key])
        noise = values - median_filter(values, _LEVEL_POINTS, mode="reflect")
        stretches += [noise[i : i + LENGTH] for i in range(0, len(noise) - LENGTH + 1, LENGTH)]
    return stretches


def stepwatch(values: np.ndarray) -> list[int]:
    return [change.index for change in find_changes(values.tolist(), threshold=THRESHOLD)]


def asv(values: np.ndarray) -> list[int]:
    levels = itertools.pairwise(detect_steps(values.tolist()))
    return [new[0] for old, new in levels if abs(np.log(new[2] / old[2])) >= np.log1p(THRESHOLD)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, metavar="RESULTS")
    results, rng = parser.parse_args().results, np.random.default_rng(101)
    if results:
        noise = real_noise(results)
        if len(noise) < 2:
            parser.error(f"{results} has too few series of {LENGTH} results")
        chosen = rng.permutation(len(noise))[:SERIES]
        cases = [plant_steps(index, noise[each], rng) for index, each in enumerate(chosen)]
    else:
        cases = [make_series(index, LENGTH, rng) for index in range(SERIES)]
    truth = {str(index): steps for index, (_, steps) in enumerate(cases)}
    for detector in (stepwatch, asv):
        found = {str(index): detector(values) for index, (values, _) in enumerate(cases)}
        scores = ", ".join(f"{name} {value:.2f}" for name, value in score(truth, found).items())
        print(f"{detector.__name__}, on {len(cases)} series: {scores}")


if __name__ == "__main__":
    main()
