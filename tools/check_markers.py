#!/usr/bin/env python3
"""Count the markers of a real history that contradict the results around them. See docs/figures.md.

A marker contradicts them if the medians of the ten results on either side go the other way.
"""

import argparse
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from stepwatch.history.changes import changes_of
from stepwatch.history.read import read_history
from stepwatch.history.series import History, Series

NEARBY = 10


def remarks_on(series: Series, history: History) -> Iterator[str]:
    moves = [c for c in changes_of(series, history) if c.after is not None and not c.anchored]
    for version in set(series.versions[series.measured].tolist()) if moves else ():
        entries = series.measured[series.versions[series.measured] == version]
        values = series.values[entries].tolist()
        place = {history.timeline.measured[p]: i for i, p in enumerate(series.positions[entries])}
        own = [move for move in moves if move.commit in place]
        starts = [0, *(place[move.commit] for move in own)]
        stops = [*(place[move.previous] + 1 for move in own), len(values)]
        for i, move in enumerate(own):
            yield "markers"
            for start, stop, what in (
                (starts[i], stops[i + 1], "contradict the results up to the next marker"),
                (0, len(values), "contradict the results, whatever markers lie among them"),
            ):
                old = statistics.median(values[start : stops[i]][-NEARBY:])
                new = statistics.median(values[starts[i + 1] : stop][:NEARBY])
                if (new - old) * (move.after - move.before) <= 0:
                    yield what


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS")
    history = read_history(parser.parse_args().results)
    counts = Counter(what for each in history.series for what in remarks_on(each, history))
    for what, count in counts.most_common():
        print(f"{count:6} {what} ({count / counts['markers']:.2%})")


if __name__ == "__main__":
    main()
