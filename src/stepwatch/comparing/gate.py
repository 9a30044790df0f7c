"""The rules that a comparison is judged by. Head cannot loosen its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from stepwatch.config.settings import MetricRule, Settings
from stepwatch.errors import UserError
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.suite.discovery import Cell
from stepwatch.results.derived import source_names


@dataclass(frozen=True)
class Gate:
    settings: Settings
    base_settings: Settings | None = None
    base_cells: Mapping[str, Cell] | None = None  # as base's own suite describes them

    @classmethod
    def between(cls, pairing: Pairing) -> "Gate":
        config, cells = pairing.session.config, pairing.catalogs[BASE].cells
        if not pairing.head_edits_rules:  # a limit may still come from the project's code
            return cls(config.settings, config.settings, cells)
        own = pairing.session.own_config(pairing.sides[BASE]).settings
        tree, edited = pairing.session.repository.path, pairing.sides[HEAD].revision.uncommitted
        if config.path in (tree / path for path in edited):  # the user is trying them, as by a flag
            own = config.settings
        return cls(config.settings, config.with_flags(own), pairing.base_own.cells or cells)

    def rule(self, cell: Cell) -> MetricRule:
        rule = self.settings.rule_for(cell.name, cell.description.entry)
        if not self.base_settings:
            return rule
        old = self._in_base(cell) or cell
        try:
            theirs = self.base_settings.rule_for(old.name, old.description.entry)
        except UserError:  # head has repaired it
            return rule
        if old.description.unit != cell.description.unit:  # base's would be of another quantity
            own = self.base_settings.rule_for(cell.name, cell.description.entry)
            theirs = replace(theirs, better=own.better, tolerance=own.tolerance)
        return rule.stricter(theirs)

    def is_loosened(self, cell: Cell) -> bool:
        return self.rule(cell) != self.settings.rule_for(cell.name, cell.description.entry)

    def lets_restate(self, cell: Cell) -> bool:
        """Whether a metric may count as derived, and so never gate."""
        old = self._in_base(cell)
        return old is None or bool(old.description.derived_from)

    def yielding_to(self, cell: Cell) -> str | None:
        """The name of the metric that gates in its place, unless it was given a threshold."""
        old = self._in_base(cell) or cell
        if not (name := cell.description.yields_to) or not old.description.yields_to:
            return None
        sides = filter(None, (self.settings, self.base_settings))
        if any(settings.sets_threshold_of(cell.name) for settings in sides):
            return None
        return source_names(cell.function, cell.arguments, name)[0]

    def fails_on(self, what: str) -> bool:
        sides = filter(None, (self.settings, self.base_settings))
        return any(getattr(settings, f"fail_on_{what}") for settings in sides)

    def _in_base(self, cell: Cell) -> Cell | None:
        return (self.base_cells or {}).get(cell.name)
