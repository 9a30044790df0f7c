"""Generated histories whose truth is known, and which are recorded in any order."""

import math
from dataclasses import dataclass
from itertools import combinations

from hypothesis import assume
from hypothesis import strategies as st

from stepwatch.history.failures import FailureReason, FailureRecord, write_failure_record
from tests.history.folders import START_S, Folder

STRETCH = 6  # commits from one event to the next
FACTORS = (1.13, 1.31, 1.73, 2.9, 4.7)
UPGRADES = (1.0, 1.57, 1 / 2.09, 6.1)


@dataclass
class Step:
    commit: int
    factor: float  # above 1 for the worse
    kind: str  # "slow", "revert" or "upgrade"
    reverts: int | None = None  # a commit


@dataclass
class Story:
    """Commits go by their numbers. Every event opens a stretch."""

    length: int
    steps: list[Step]
    events: dict[int, str]  # by commit. "fail" and "skip" last for their stretch.
    order: list[int]  # the commits that are measured, in the order of their recording
    branches: set[int]  # the commits from which a measured branch forks
    says_revert: bool
    is_rate: bool
    is_anchored: bool

    @property
    def measured(self):
        return sorted(self.order)

    @property
    def valued(self):
        return [commit for commit in self.measured if not self.fault_at(commit)]

    def count(self, event, commit=math.inf):
        return sum(kind == event and at <= commit for at, kind in self.events.items())

    def fault_at(self, commit):
        event = self.events.get(commit - commit % STRETCH)
        return event if event in ("fail", "skip") else None

    def ratio(self, factor):
        return 1 / factor if self.is_rate else factor

    def cost_at(self, commit, kinds=("slow", "revert", "upgrade")):
        return math.prod(s.factor for s in self.steps if s.commit <= commit and s.kind in kinds)

    def value_at(self, commit):
        """On a steady machine. An edit of the benchmark moves it to another scale."""
        return 7.0 ** self.count("edit", commit) * self.ratio(self.cost_at(commit))

    def seen_at(self, commit):
        """The first measured commit that has this one."""
        return min(each for each in self.measured if each >= commit)

    def write(self, path):
        """As measured on "runner", and on "old", which was retired before the last stretches."""
        reverts = {s.commit: f'Revert "Change {s.reverts}"' for s in self.steps if s.reverts}
        folder = Folder(path, self.length, reverts if self.says_revert else {})
        folder.describe("s.a", unit="tokens/s" if self.is_rate else "seconds")
        anchors = {}
        for commit in self.order:
            self._record(folder, commit, anchors)
        for fork in self.branches:
            folder.put(folder.branch_off(fork), {"s.a": [[1e6], [], "0"]}, date=START_S * 1000)
        folder.add("s.a", [1.0, 1.0, 1.0, 9.0, 9.0, None], machine="old", version="0")
        return folder

    def _record(self, folder, commit, anchors):
        version, fault = str(self.count("edit", commit)), self.fault_at(commit)
        # The anchor cancels the machine's speed, which would otherwise make findings.
        value = self.value_at(commit) * 1.4 ** (self.count("mood", commit) * self.is_anchored)
        row = [{"fail": None, "skip": [math.nan], None: [value]}[fault], [], version]
        # An author's date says nothing of the order.
        date = (START_S - commit % 4) * 1000
        folder.put(commit, {"s.a": row}, date=date, facts={"python": "3.11"})
        if fault == "fail":  # as a failed build, which records no versions
            folder.anchor(commit, {}, to=commit)
            place = {"commit": folder.hashes[commit], "machine": "runner", "environment": "py3"}
            reasons = {"s.a": FailureReason("build", f"error {commit}")}
            write_failure_record(folder.results, FailureRecord(**place, reasons=reasons))
            return
        to, ratios = commit, {}
        if self.is_anchored and not fault:
            to = anchors.setdefault(version, commit)
            costs = [self.cost_at(each, ("slow", "revert")) for each in (commit, to)]
            ratios = {"s.a": self.ratio(costs[0] / costs[1])}
        versions = {"python": "3.11.4", "torch": str(self.count("upgrade", commit))}
        fields = {"value": value, "error": 0.0, "version": version, "versions": versions}
        folder.anchor(commit, ratios, to=to, **fields)


@st.composite
def stories(draw):
    factors, upgrades = (list(draw(st.permutations(each))) for each in (FACTORS, UPGRADES))
    kinds = ["slow"] * 3 + ["revert"] * 3 + ["upgrade"] * 2 + ["edit", "fail", "skip", "mood"]
    drawn = draw(st.lists(st.sampled_from(kinds), min_size=7, max_size=10))
    steps, events, standing = [], {}, []
    for commit, event in zip(range(STRETCH, 99, STRETCH), drawn, strict=False):
        if event == "slow" and factors:
            standing.append(Step(commit, factors.pop(), event))
            steps.append(standing[-1])
        elif event == "revert" and standing:
            old = standing.pop(draw(st.integers(0, len(standing) - 1)))
            steps.append(Step(commit, 1 / old.factor, event, old.commit))
        elif event == "upgrade" and upgrades:
            events[commit], factor = event, upgrades.pop()
            steps += [Step(commit, factor, event)] * (factor != 1)
        elif event in ("edit", "fail", "skip", "mood"):
            events[commit] = event
    length = (len(drawn) + 1) * STRETCH
    # At most the first and the last commit of a stretch, so that each level keeps four results.
    ends = [commit for commit in range(length) if commit % STRETCH in (0, STRETCH - 1)]
    gaps = draw(st.sets(st.sampled_from(ends)))
    order = draw(st.permutations([commit for commit in range(length) if commit not in gaps]))
    branches = draw(st.sets(st.integers(0, length - 1), max_size=2))
    story = Story(length, steps, events, order, branches, *(draw(st.booleans()) for _ in range(3)))
    # Two levels are the same or clearly apart, so that the threshold decides nothing.
    levels = [math.log(story.cost_at(commit)) for commit in range(0, length, STRETCH)]
    assume(not any(1e-9 < abs(a - b) < 0.03 for a, b in combinations(levels, 2)))
    return story
