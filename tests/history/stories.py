"""Generated histories whose truth is known: regressions, reverts, edits, failures and gaps."""

import math
from dataclasses import dataclass

from hypothesis import strategies as st

from tests.history.folders import START_S, Folder

STRETCH = 6  # commits from one event to the next
FACTORS = (1.13, 1.31, 1.73, 2.9, 4.7)  # No product of some is near a product of others.


@dataclass
class Slowdown:
    commit: int
    factor: float
    reverted_at: int | None = None


@dataclass
class Story:
    """Commits go by their numbers. Every event opens a stretch."""

    length: int
    slowdowns: list[Slowdown]
    edits: list[int]
    failing: list[int]  # the stretches in which the benchmark fails, by their first commits
    gaps: set[int]
    says_revert: bool
    is_rate: bool
    is_anchored: bool

    @property
    def measured(self):
        return [commit for commit in range(self.length) if commit not in self.gaps]

    def fails_at(self, commit):
        return commit - commit % STRETCH in self.failing

    def version_at(self, commit):
        return sum(edit <= commit for edit in self.edits)

    def ratio(self, factor):
        return 1 / factor if self.is_rate else factor

    def value_at(self, commit):
        """What the code alone would give. An edit of the benchmark moves it to another scale."""
        present = [s for s in self.slowdowns if s.commit <= commit < (s.reverted_at or math.inf)]
        return 7.0 ** self.version_at(commit) * self.ratio(math.prod(s.factor for s in present))

    def seen_at(self, commit):
        """The first measured commit that has this one."""
        return min(each for each in self.measured if each >= commit)

    def write(self, path):
        """As measured on "runner", and on "old", which was retired before the last stretches."""
        reverts = {s.reverted_at: f'Revert "Change {s.commit}"' for s in self.slowdowns}
        folder = Folder(path, self.length, reverts if self.says_revert else {})
        folder.describe("s.a", unit="tokens/s" if self.is_rate else "seconds")
        anchors = {}
        for commit in self.measured:
            version, code = str(self.version_at(commit)), self.value_at(commit)
            # The anchor cancels the machine's moods, which would otherwise be findings.
            value = code * (1 + commit * 7 % 5 / 20 if self.is_anchored else 1)
            row = [None if self.fails_at(commit) else [value], [], version]
            # An author's date says nothing of the order.
            folder.put(commit, {"s.a": row}, date=(START_S - commit % 4) * 1000)
            if self.is_anchored and row[0]:
                to = anchors.setdefault(version, commit)
                ratios = {"s.a": code / self.value_at(to)}
                folder.anchor(commit, ratios, to=to, value=value, error=0.0, version=version)
        folder.add("s.a", [1.0, 1.0, 1.0, 9.0, 9.0, None], machine="old", version="0")
        return folder


@st.composite
def stories(draw):
    slowdowns, edits, failing = [], [], []
    factors = list(draw(st.permutations(FACTORS)))
    kinds = st.sampled_from(["slow"] * 3 + ["revert"] * 3 + ["edit", "fail", "nothing"])
    events = draw(st.lists(kinds, min_size=7, max_size=10))
    for number, event in enumerate(events, 1):
        commit = number * STRETCH
        standing = [each for each in slowdowns if each.reverted_at is None]
        if event == "slow" and factors:
            slowdowns.append(Slowdown(commit, factors.pop()))
        elif event == "revert" and standing:
            standing[draw(st.integers(0, len(standing) - 1))].reverted_at = commit
        elif event == "edit":
            edits.append(commit)
        elif event == "fail":
            failing.append(commit)
    length = (len(events) + 1) * STRETCH
    # At most the first and the last commit of a stretch, so that each level keeps four results.
    ends = [commit for commit in range(length) if commit % STRETCH in (0, STRETCH - 1)]
    gaps = draw(st.sets(st.sampled_from(ends)))
    return Story(length, slowdowns, edits, failing, gaps, *(draw(st.booleans()) for _ in range(3)))
