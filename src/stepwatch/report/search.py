"""What the report of `stepwatch find` says."""

import textwrap
from dataclasses import replace

from stepwatch.report.plain_text import one_line
from stepwatch.report.wording import Line, Page, describe_machine, line
from stepwatch.results.search import Culprit, Search
from stepwatch.stats.paired.verdict import Verdict
from stepwatch.text import count

_MOST_SUSPECTS = 12


def search_page(search: Search, reproduce: str = "") -> Page:
    followed = [result for result in search.ends if result.name == search.benchmark]
    shown = [r for r in search.ends if not r.derived_from and r.verdict is not Verdict.SKIPPED]
    if followed:
        span = f"{_short(search, search.good)}..{_short(search, search.bad)}"
        lines = [replace(line(followed[0]), name=f"the whole range, {span}", output="")]
    else:
        lines = [line(result) for result in shown]
    return Page(
        "find",
        _headline(search),
        "unsure" if search.outcome in ("ambiguous", "inconclusive") else "neutral",
        [(label, one_line(text)) for label, text in _facts(search)],
        [*(_culprit_line(search, each) for each in search.culprits), *lines],
        {},
        [one_line(note) for note in search.notes],
        one_line(reproduce),
    )


def _headline(search: Search) -> str:
    noun = "release" if search.package else "commit"
    suspects = count(len(_suspects(search)), noun)
    if search.outcome == "found":
        return f"Found: {' and '.join(_name(search, commit) for commit in _suspects(search))}"
    if search.outcome == "no-change":
        return "No change: the two ends do not differ"
    if search.outcome == "ambiguous":
        return f"Ambiguous: it is one of {suspects}, and not all of them can run"
    if search.spread:
        return f"No single {noun}: the change is spread over up to {suspects}"
    return f"Inconclusive: {suspects} under suspicion"


def _facts(search: Search) -> list[tuple[str, str]]:
    def titled(commit: str) -> str:
        return _name(search, commit) + ("" if search.package else f" {search.subjects[commit]}")

    suspects = [] if search.outcome == "found" else _suspects(search)
    listed = [("suspect", titled(commit)) for commit in suspects[:_MOST_SUSPECTS]]
    if len(suspects) > _MOST_SUSPECTS:
        listed.append(
            ("suspect", f"{len(suspects) - _MOST_SUSPECTS} more, to {_short(search, suspects[-1])}")
        )
    return [
        *([("following", search.benchmark)] if search.benchmark else []),
        ("good", titled(search.good)),
        ("bad", titled(search.bad)),
        *listed,
        ("machine", describe_machine(search.machine)),
        ("versions", ", ".join(f"{name} {version}" for name, version in search.versions.items())),
        ("measured", f"in {search.elapsed_s:.0f} s of a {search.budget_s:g} s budget"),
    ]


def _culprit_line(search: Search, culprit: Culprit) -> Line:
    plain = line(culprit.result, commit="" if search.package else culprit.commit)
    before = "the release before" if search.package else "its parent"
    remarks = [f"confirmed against {before}, {_short(search, culprit.parent)}"]
    if culprit.result.pairs:
        remarks[0] += f": {culprit.share:.0%} of the whole change"
    if culprit.merged_by:
        remarks.append(f"merged by {culprit.merged_by[:8]}")
    subject = "" if search.package else textwrap.shorten(culprit.subject, 60, placeholder="…")
    name = one_line(f"{_name(search, culprit.commit)} {subject}".strip())
    return replace(plain, name=name, remarks=(*remarks, *plain.remarks))


def _suspects(search: Search) -> tuple[str, ...]:
    return search.releases or search.commits


def _short(search: Search, point: str) -> str:
    return point if search.package else point[:8]


def _name(search: Search, point: str) -> str:
    return f"{search.package} {point}" if search.package else point[:8]
