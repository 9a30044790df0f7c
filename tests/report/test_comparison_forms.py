"""One comparison, shown four ways."""

import io
import json
from html.parser import HTMLParser

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from stepwatch.report import html, markdown, terminal, wording
from stepwatch.report.headline import headline
from stepwatch.report.json_form import render_json
from stepwatch.report.plain_text import one_line
from stepwatch.report.units import format_value
from stepwatch.results.comparison import (
    Cause,
    Comparison,
    FlameFrame,
    FlameGraph,
    Machine,
    Result,
    worst_first,
)
from stepwatch.stats.paired.verdict import Verdict


def result(name, verdict, ratio=1.0, base=0.01, **fields):
    interval = (ratio - 0.005, ratio + 0.005)
    figures = {"ratio": ratio, "interval": interval, "base": base, "head": base * ratio}
    figures["difference_interval"] = tuple(base * (end - 1) for end in interval)
    defaults = {"unit": "seconds", "pairs": 9, "fails_gate": verdict is Verdict.REGRESSED}
    return Result(name=name, verdict=verdict, **(figures | defaults | fields))


def comparison(*results, subject="Change", notes=()):
    return Comparison(
        base="a" * 40,
        head="b" * 40,
        base_subject=subject,
        head_subject=subject,
        results=tuple(worst_first(results)),
        machine=Machine(name="box", os="Linux", cpu="Xeon", cores=2, memory_bytes=2**34),
        environment="overlay-py3.11",
        base_versions={"torch": "2.11.0"},
        head_versions={"torch": "2.13.0"},
        launch_method="fork",
        budget_s=60,
        elapsed_s=20,
        notes=notes,
    )


class Document(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.text += data


def forms(record):
    page = wording.page(record)
    stream = io.StringIO()
    terminal.print_page(page, terminal.make_console(stream))
    rendered = MarkdownIt("commonmark").enable("table").render(markdown.render_page(page))
    return stream.getvalue(), Document(rendered), Document(html.render_page(page))


MIXED = comparison(
    result("s.time_calm", Verdict.UNCHANGED),
    result("s.track_rate", Verdict.REGRESSED, 0.8, 500, unit="tokens/s", derived_from="s.time_bad"),
    result("s.time_worse", Verdict.REGRESSED, 1.05),
    result("s.time_bad", Verdict.REGRESSED, 1.25, causes=(Cause("aten::item", 0, 300, 0, 0.002),)),
    Result(name="s.time_gpu", verdict=Verdict.SKIPPED, reason="no CUDA device"),
)


def test_every_form_gives_the_worst_news_first_with_its_context():
    text, *documents = forms(MIXED)
    for shown in (text, *(document.text for document in documents)):
        places = [
            shown.index(name) for name in ("time_bad", "track_rate", "time_worse", "time_calm")
        ]
        assert places == sorted(places)
        for part in ("12.5 ms", "400 tokens/s", "+25.0%", "aten::item  0 → 300 calls", "no CUDA"):
            assert part in shown
        for part in (
            "aaaaaaaa",
            "bbbbbbbb",
            "Xeon",
            "torch 2.11.0 → 2.13.0",
            "Failed: 2 regressed",
        ):
            assert part in shown


def test_json_round_trips():
    assert msgspec.json.decode(render_json(MIXED), type=Comparison) == MIXED
    assert json.loads(render_json(MIXED))["format"] == 1


def test_an_interval_is_drawn_on_the_right_side_of_the_threshold():
    rows = [result("x", Verdict.UNCHANGED, ratio) for ratio in (1.0, 1.05, 0.95, 3000)]
    calm, worse, better, huge = html.gauges(rows)
    assert 50 - calm.band < calm.low < calm.high < 50 + calm.band
    assert worse.low > 50 + worse.band
    assert better.high < 50 - better.band
    assert (huge.beyond, worse.beyond) == ("right", "")


def hostile(text):
    cause = Cause(text, 0, 1, 0, 1, file=text, line=1, source=text, module=text)
    flame = FlameGraph(text, (FlameFrame(0, text, 1, 2),))
    row = result(
        text,
        Verdict.REGRESSED,
        2,
        unit=text,
        reason=text,
        output=text,
        causes=(cause,),
        flame=flame,
    )
    skip = Result(name=f"{text}2", verdict=Verdict.SKIPPED, reason=text)
    return comparison(row, skip, subject=text, notes=(text,))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.text(st.sampled_from("ab`|\\<>&*_[]()@#!:/.\n\r\x1b \"'é{}%"), min_size=1).map("x{}".format)
)
@example("<script>alert(1)</script> [bold]@someone[/bold] ``` \x1b[2J | www.example.com")
def test_any_name_stays_text(name):
    text, *documents = forms(hostile(name))
    assert "\x1b" not in text
    assert one_line(name) in text
    for document, harmless in zip(documents, forms(hostile("<x>"))[1:], strict=True):
        assert one_line(name) in document.text
        structure = [[tag for tag in d.tags if tag[0] != "code"] for d in (document, harmless)]
        assert structure[0] == structure[1]


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0.01234, "seconds", "12.3 ms"),
        (0.99996, "seconds", "1.00 s"),
        (3 * 2**20, "bytes", "3 MiB"),
        (18995.2, "tokens/s", "18,995 tokens/s"),
        (-1.5e-7, "unit", "-1.50e-07"),
        (None, "seconds", "–"),
    ],
)
def test_values_are_shown_in_their_own_units(value, unit, shown):
    assert format_value(value, unit) == shown


def broken(name, **fields):
    return Result(name=name, verdict=Verdict.BROKEN, reason="ValueError", **fields)


CALM = result("calm", Verdict.UNCHANGED, ruled_out=0.0)
SUSPECT = result("suspect", Verdict.INCONCLUSIVE, 1.04, looks_worse=True, ruled_out=0.08)
FIXED = Result(name="fixed", verdict=Verdict.NO_BASELINE, head=1.0, fixed=True)


@pytest.mark.parametrize(
    ("rows", "headline"),
    [
        ([], "Passed: nothing is worse; 1 unchanged"),
        ([FIXED], "Passed: nothing is worse; 1 fixed, 1 unchanged"),
        (
            [Result(name="flops", verdict=Verdict.SKIPPED, base=1.0, head=1.0)],
            "Passed: nothing that could be judged is worse; 1 unchanged, 1 skipped",
        ),
        ([SUSPECT], "Needs a look: nothing is more than 8% worse; 1 looks worse, 1 unchanged"),
        ([broken("rotten")], "Needs a look: nothing that gates is worse; 1 broken, 1 unchanged"),
        (
            [result("noted", Verdict.REGRESSED, 2, fails_gate=False, report_only=True)],
            "Needs a look: nothing that gates is worse; 1 regressed, 1 unchanged",
        ),
        (
            [result("vague", Verdict.INCONCLUSIVE, ruled_out=0.06)],
            "Passed: nothing is more than 6% worse; 1 inconclusive, 1 unchanged",
        ),
        (
            [broken("rotten"), result("slow", Verdict.REGRESSED, 2)],
            "Failed: 1 regressed; also 1 broken, 1 unchanged",
        ),
    ],
)
def test_the_headline_leads_with_the_gate_and_hides_no_bad_news(rows, headline):
    assert wording.page(comparison(CALM, *rows)).headline == headline


def test_every_form_marks_the_rows_that_fail_the_gate_and_no_others():
    strict = result("vague", Verdict.INCONCLUSIVE, fails_gate=True)
    rows = (CALM, SUSPECT, broken("rotten"), broken("new_fault", fails_gate=True), strict)
    text, *documents = forms(comparison(*rows))
    for shown in (text, *(document.text for document in documents)):
        assert shown.count(wording.GATE_MARK) == 2
        assert shown.rindex(wording.GATE_MARK) < shown.index("rotten")


@pytest.mark.parametrize(
    ("other", "code", "opening"),
    [
        ({"verdict": Verdict.SKIPPED, "untouched": True}, 0, "The change touches no benchmark"),
        ({"verdict": Verdict.SKIPPED}, 0, "The change touches no benchmark"),
        ({"verdict": Verdict.BROKEN}, 0, "Needs a look"),
        ({"verdict": Verdict.INCONCLUSIVE, "incomplete": True}, 2, "Incomplete"),
    ],
)
def test_an_untouched_row_does_not_speak_for_one_that_gave_no_value(other, code, opening):
    rows = Result(name="a", verdict=Verdict.SKIPPED, untouched=True), Result(name="b", **other)
    assert comparison(*rows).exit_code == code
    assert headline(rows).startswith(opening)


@pytest.mark.parametrize("withheld", [False, True])
def test_more_budget_is_advised_only_where_it_would_help(withheld):
    notes = wording.notes(comparison(result("a", Verdict.INCONCLUSIVE, withheld=withheld)))
    assert any("Raise --budget" in note for note in notes) != withheld
