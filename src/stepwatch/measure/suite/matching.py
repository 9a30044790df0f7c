"""Matching cases by their values, where pytest only numbers them or a commit can rename them."""

from collections import defaultdict
from dataclasses import replace

from stepwatch.measure.suite.discovery import Catalog, Cell


def named_as_in(head: Catalog, base: Catalog) -> tuple[Catalog, list[str]]:
    """`base`, with each such case under the name that head gives it, and those that head lacks."""
    waiting = [cell for cell in base.cells.values() if cell.case and not _is_lost(cell, head)]
    numbered = _names(waiting)
    cells = {name: cell for name, cell in base.cells.items() if name not in numbered}
    unmatched = [cell for cell in head.cells.values() if cell.case]
    for spelling in range(3):  # whole, and then with less and less that a commit may have changed
        offered: defaultdict[tuple[str, str], list[Cell]] = defaultdict(list)
        for cell in reversed(waiting):
            offered[cell.function, cell.case[spelling]].append(cell)
        for cell in unmatched:
            if alike := offered[cell.function, cell.case[spelling]]:
                cells[cell.name] = alike.pop()
        unmatched = [cell for cell in unmatched if cell.name not in cells]
        waiting = [cell for alike in offered.values() for cell in reversed(alike)]
    plain = {name for name, cell in head.cells.items() if not cell.case}  # numbered only on base
    cells |= {cell.name: cell for cell in waiting if cell.name in plain}
    return replace(base, cells=cells), [name for name in _names(waiting) if name not in plain]


def _is_lost(cell: Cell, head: Catalog) -> bool:
    return cell.module in head.failed_modules


def _names(cells: list[Cell]) -> dict[str, None]:
    return dict.fromkeys(cell.name for cell in cells)
