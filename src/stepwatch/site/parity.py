"""The backend × dtype grids."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwatch.backends import parse_dtype
from stepwatch.errors import UserError
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.site.model import Site
from stepwatch.site.names import plain
from stepwatch.site.series_view import SeriesView

_MODULE = "dtype_parity"


@dataclass(frozen=True)
class Grid:
    """One metric on one machine, for one setting of any further parameters."""

    benchmark: Benchmark
    others: Sequence[tuple[str, str]]
    cells: Mapping[tuple[str, str], SeriesView]  # By backend and dtype.

    @property
    def unit(self) -> str:
        """The unit to name once above the grid. Times and sizes scale, so each cell keeps its."""
        return "" if self.benchmark.unit in ("unit", "seconds", "bytes") else self.benchmark.unit

    def tolerance(self, dtype: str) -> float | None:
        """The error that the workload allows in this dtype, where the results state one."""
        stated = self.benchmark.attributes.get("dtype_tolerances")
        try:
            limit = stated.get(parse_dtype(plain(dtype))) if isinstance(stated, dict) else None
        except UserError:
            return None
        return float(limit) if isinstance(limit, int | float) else None

    @property
    def backends(self) -> list[str]:
        """The backends that ever ran here."""
        return list(dict.fromkeys(key[0] for key, line in self.cells.items() if line.has_run))

    @property
    def absent(self) -> list[str]:
        return list(dict.fromkeys(key[0] for key in self.cells if key[0] not in self.backends))

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(dtype for _, dtype in self.cells))


def parity_grids(site: Site) -> dict[str, list[Grid]]:
    """The grids of each machine."""
    cells: defaultdict[
        tuple[str, Benchmark, tuple[tuple[str, str], ...]], dict[tuple[str, str], SeriesView]
    ] = defaultdict(dict)
    for series, line in site.lines.items():
        params = dict(series.named_params)
        in_module = _MODULE in series.benchmark.name.split(".")[:-1]
        if in_module and {"backend", "dtype"} <= params.keys() and not series.retired:
            cell = (params.pop("backend"), params.pop("dtype"))
            cells[line.place, series.benchmark, tuple(params.items())][cell] = line
    grids: defaultdict[str, list[Grid]] = defaultdict(list)
    for (place, benchmark, others), members in cells.items():
        if (grid := Grid(benchmark, others, members)).backends:
            grids[place].append(grid)
    return dict(sorted(grids.items()))
