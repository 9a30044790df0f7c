"""A history and its findings, arranged as the pages list them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stepwatch.history.commits import Commit
from stepwatch.history.findings import Finding, gravity
from stepwatch.history.investigations import Investigation
from stepwatch.history.series import History, Series
from stepwatch.history.series_change import SeriesChange
from stepwatch.history.storage.benchmarks import Benchmark
from stepwatch.site.change_text import ChangeText, change_text
from stepwatch.site.searches import searches_by_finding
from stepwatch.site.series_view import SeriesView
from stepwatch.site.tags import AsideTag, Tag, last_release


@dataclass(frozen=True)
class Group:
    benchmark: Benchmark
    lines: Sequence[SeriesView]  # Those that were ever more than skipped.
    skipped: Sequence[SeriesView]

    @cached_property
    def _retired(self) -> list[Series]:
        return [line.series for line in self.lines if line.series.retirement == "parameters"]

    def breaks(self, line: SeriesView) -> dict[int, str]:
        """The line's own breaks, and its start if it took over from earlier parameters."""
        series = line.series
        took_over = series.retirement != "parameters" and any(
            old.machine == series.machine and old.positions[-1] < series.positions[0]
            for old in self._retired
        )
        return ({0: "parameters changed"} if took_over else {}) | series.breaks


class Release(NamedTuple):
    name: str
    base: str  # What to compare with: the tag, or the last commit before it that can be compared.


class OtherBranches(NamedTuple):
    history: History  # Of the commits of every branch, by date.
    tags: Sequence[AsideTag]


@dataclass(frozen=True)
class Site:
    project: str
    commit_link: str | None  # What goes before a hash to show that commit at its host.
    history: History
    findings: Sequence[Finding]
    tags: Sequence[Tag] = ()
    investigations: Sequence[Investigation] = ()
    other_branches: OtherBranches | None = None

    @cached_property
    def lines(self) -> dict[Series, SeriesView]:
        changes: defaultdict[Series, list[SeriesChange]] = defaultdict(list)
        for finding in reversed(self.findings):
            for change in finding.changes:
                changes[change.series].append(change)
        environments: defaultdict[tuple[Benchmark, str], set[str]] = defaultdict(set)
        for series in self.history.series:
            environments[series.benchmark, series.machine].add(series.environment)

        def view(number: int, series: Series) -> SeriesView:
            is_shared = len(environments[series.benchmark, series.machine]) > 1
            environment = series.environment if is_shared else None
            return SeriesView(series, number, changes[series], environment)

        return {series: view(number, series) for number, series in enumerate(self.history.series)}

    @cached_property
    def groups(self) -> dict[str, Group]:
        lines: defaultdict[Benchmark, list[SeriesView]] = defaultdict(list)
        for series, line in self.lines.items():
            lines[series.benchmark].append(line)
        return {
            benchmark.name: Group(
                benchmark,
                [line for line in members if line.has_run],
                [line for line in members if not line.has_run],
            )
            for benchmark, members in lines.items()
        }

    def text_of(self, change: SeriesChange) -> ChangeText:
        return self._texts[id(change)]

    @cached_property
    def _texts(self) -> dict[int, ChangeText]:
        """The text of each change, by its `id`, since hashing one would hash all its suspects."""
        return {id(c): change_text(c) for finding in self.findings for c in finding.changes}

    @cached_property
    def machines(self) -> list[str]:
        return sorted({file.machine for file in self.history.files})

    @cached_property
    def parameters(self) -> dict[str, list[str]]:
        """Every parameter's values, over all benchmarks."""
        values: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for series, line in self.lines.items():
            for name, value in series.named_params.items() if line.has_run else ():
                values[name][value] = None
        return {name: list(values[name]) for name in sorted(values)}

    @cached_property
    def worse_now(self) -> list[Finding]:
        """Failures first, then by what is left of each. Accepted and report-only ones are last."""
        standing = [finding for finding in self.findings if finding.worse_now]
        return sorted(standing, key=lambda finding: gravity(finding.gravest))

    @cached_property
    def place_length(self) -> int:
        return max((len(line.place) for line in self.lines.values()), default=0)

    @cached_property
    def longest(self) -> int:
        """The most results that any series has."""
        return max((len(series.measured) for series in self.history.series), default=0)

    @property
    def is_too_short(self) -> bool:
        """Whether finding nothing says nothing."""
        return self.longest < 4 and not (self.findings or self.worse_lines)

    @cached_property
    def worse_lines(self) -> list[SeriesView]:
        return [line for line in self.lines.values() if line.is_worse]

    @cached_property
    def never_passed(self) -> list[SeriesView]:
        """The lines that have failed from their first commit, and so belong to no finding."""
        return [line for line in self.worse_lines if line.has_never_passed]

    @cached_property
    def doubtful_lines(self) -> list[SeriesView]:
        """The lines with a regression that nothing undid, behind a break, newest first."""
        lines = [line for line in self.lines.values() if line.state == "maybe-worse"]
        return sorted(lines, key=lambda v: -v.series.positions[v.standing.changes[0].entry])

    @cached_property
    def retired_lines(self) -> list[SeriesView]:
        return [line for line in self.lines.values() if line.series.retired and line.has_run]

    @cached_property
    def searches(self) -> dict[str, list[Investigation]]:
        return searches_by_finding(self.findings, self.investigations, self.history.timeline)

    @property
    def latest(self) -> Commit:
        return self.history.timeline.measured[-1]

    def tags_at(self, commit: Commit) -> list[Tag]:
        return self._tags_at[self.history.timeline.position_of[commit.hash]]

    def previous(self, commit: Commit) -> Commit:
        """The last commit before it that one of its machines measured, or else itself."""
        position = self.history.timeline.position_of[commit.hash]
        return self._comparable(position - 1, commit) or commit

    @cached_property
    def release(self) -> Release | None:
        commits = self.history.timeline.measured
        tag = last_release(self.tags, len(commits) - 1)
        if tag is None or (base := self._comparable(tag.position, self.latest)) is None:
            return None
        if base == commits[tag.position]:
            return Release(tag.name, tag.name)
        return Release(f"{base.short}, before {tag.name}", base.short)

    def _comparable(self, newest: int, head: Commit) -> Commit | None:
        commits, machines = self.history.timeline.measured, self._machines_at
        earlier = (commits[position] for position in range(newest, -1, -1))
        return next((c for c in earlier if machines[c.hash] & machines[head.hash]), None)

    @cached_property
    def _tags_at(self) -> dict[int, list[Tag]]:
        tags: defaultdict[int, list[Tag]] = defaultdict(list)
        for tag in self.tags:
            tags[tag.position].append(tag)
        return tags

    @cached_property
    def _machines_at(self) -> dict[str, set[str]]:
        machines: defaultdict[str, set[str]] = defaultdict(set)
        for file in self.history.files:
            machines[file.commit].add(file.machine)
        return machines
