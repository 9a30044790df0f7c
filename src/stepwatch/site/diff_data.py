"""What the page that compares two commits reads: one file for each commit, and one for all."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwatch.diff import judging, verdicts
from stepwatch.diff.points import PointMaker, Points
from stepwatch.history.series import History
from stepwatch.history.setups import number_setups
from stepwatch.history.storage.columns import Integers
from stepwatch.site.embedding import Numbering, run_starts
from stepwatch.stats.paired.verdict import Verdict


def decisions() -> dict[str, Any]:
    """The page finds each verdict here, by what it observes, and decides none itself."""
    return {
        "verdicts": list(Verdict),
        "table": [[key, each.verdict, each.reason] for key, each in verdicts.table().items()],
        "z": judging.Z_95,
        "rounding": judging.ROUNDING,
        "mostLog": judging.MOST_LOG,
    }


class DiffData:
    def __init__(self, history: History) -> None:
        maker = PointMaker(history)
        self._history, self._sigmas = history, maker.sigmas
        self._points = [maker.points(series) for series in history.series]

    def shared(self) -> dict[str, Any]:
        """For each series, its rule and where its version, anchor line and set-up change."""
        words = Numbering[object]()

        def row(points: Points) -> list[int]:
            series, rule = points.series, points.series.rule
            gates = not (rule.report_only or series.derived_from)
            cells = (
                (series.benchmark.unit, rule.better, rule.threshold, rule.tolerance, gates),
                series.derived_from and series.benchmark.derived_from,
                _runs(series.positions, series.versions),
                _runs(series.positions, series.pieces),
                _runs(series.positions, series.setups),
            )
            return list(map(words, cells))

        rows = list(map(row, self._points))
        files = self._history.files
        stated = dict(zip(number_setups(files).tolist(), files, strict=True))
        setups = [[file.environment, list(file.facts.items())] for file in stated.values()]
        return {"sigmas": self._sigmas, "series": rows, "words": words.values, "setups": setups}

    def by_commit(self) -> Iterator[dict[str, bytes]]:
        """Each commit's results, in the timeline's order, as little-endian arrays.

        `has` is a bit for each series. The others have an entry for each bit that is set, and a
        value is infinite for a failure and NaN for a skip.
        """
        every = self._history.series
        positions = np.concatenate([series.positions for series in every])
        order = np.argsort(positions, kind="stable")
        numbers = np.repeat(np.arange(len(every)), [len(series.positions) for series in every])
        values = np.concatenate([np.where(s.failed, np.inf, s.values) for s in every], dtype="<f8")
        errors = np.concatenate([points.errors for points in self._points], dtype="<f4")
        anchored = np.concatenate([series.anchored for series in every], dtype="<f8")
        anchored_errors = np.concatenate([p.anchored_errors for p in self._points], dtype="<f4")
        counts = np.bincount(positions, minlength=len(self._history.timeline.measured))
        for entries in np.split(order, counts.cumsum()[:-1]):
            entries = entries[np.diff(numbers[entries], append=-1) != 0]  # the last of each series
            has = np.zeros(len(every), bool)
            has[numbers[entries]] = True
            columns = {"values": values, "errors": errors}
            if np.isfinite(anchored[entries]).any():
                columns |= {"anchored": anchored, "anchoredErrors": anchored_errors}
            yield {"has": np.packbits(has, bitorder="little").tobytes()} | {
                name: column[entries].tobytes() for name, column in columns.items()
            }


def _runs(positions: Integers, labels: Integers) -> tuple[tuple[int, int], ...]:
    """Each run of equal labels, as the position at which it starts and its label."""
    return tuple((int(positions[at]) if at else 0, int(labels[at])) for at in run_starts(labels))
