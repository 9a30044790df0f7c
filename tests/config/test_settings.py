import json

import pytest

import stepwatch
from stepwatch.config.project import parse_config
from stepwatch.config.settings import MetricRule, read_settings
from stepwatch.errors import UserError
from tests.repos import CONFIG

RUNNER = {"name": "gpu", "labels": ["self-hosted"]}


@pytest.mark.parametrize(
    ("section", "key", "fix"),
    [
        ({"threshold": 5}, "stepwatch.threshold", "could mean 5% or 500%"),
        ({"threshold": -0.1}, "stepwatch.threshold", "write 0.02 or 2%"),
        ({"threshold": True}, "stepwatch.threshold", "write 0.02 or 2%"),
        ({"threshold": "0,02"}, "stepwatch.threshold", "write 0.02 or 2%"),
        ({"budget": "soon"}, "stepwatch.budget", "write 90, 90s"),
        ({"budget": 0}, "stepwatch.budget", "positive"),
        ({"link": "data"}, "stepwatch.link", "Expected `array`"),
        ({"link": ["../data"]}, '"link"', "inside the repository"),
        ({"one_at_a_time": "yes"}, "stepwatch.one_at_a_time", "Expected `bool`"),
        ({"Budget": 1}, '"Budget"', 'Did you mean "budget"?'),
        (
            {
                "runners": [
                    {"name": "a", "labels": ["b"], "container": {"image": "c", "option": ""}}
                ]
            },
            '"option"',
            'Did you mean "options"?',
        ),
        ({"colour": 1}, '"colour"', "Use one of threshold, rule_out, budget"),
        ({"rules": [{"match": "", "report-only": True}]}, "rules[0]", 'mean "report_only"?'),
        ({"rules": [{"threshold": 0.1}]}, "rules[0]", "missing required field `match`"),
        ({"rules": [{"match": "("}]}, "rules[0]", "not a regular expression"),
        ({"rules": [{"match": "", "better": "up"}]}, "rules[0].better", '"higher" or "same"'),
        ({"rules": [{"match": "", "tolerance": -1}]}, "rules[0]", "0 or more"),
        ({"runners": [RUNNER | {"backends": ["tpu"]}]}, "runners[0]", "Use one of cpu, cuda"),
        ([], "stepwatch", "Expected `object`"),
    ],
)
def test_a_mistake_is_reported_with_the_file_the_key_and_the_fix(tmp_path, section, key, fix):
    path = tmp_path / "asv.conf.json"
    with pytest.raises(UserError) as raised:
        parse_config(json.dumps(CONFIG | {"stepwatch": section}).encode(), path)
    assert all(part in str(raised.value) for part in (str(path), key, fix)), raised.value


def test_a_backend_may_be_written_in_capitals():
    settings = read_settings({"runners": [RUNNER | {"backends": ["CUDA"]}]})
    assert settings.runners[0].backends == ("cuda",)


def test_later_rules_beat_earlier_ones_then_attributes_then_defaults():
    rules = [
        {"match": "^train", "threshold": "10%", "report_only": True},
        {"match": r"\('cuda'", "threshold": "250%", "tolerance": 0.5},
    ]
    rule_for = read_settings({"threshold": "3%", "rules": rules}).rule_for
    own = {"threshold": 0.05, "better": "same"}
    assert rule_for("data.time_x", {}) == MetricRule("lower", 0.03, 0, False, 0.1)
    assert rule_for("data.track_x", {"unit": "tokens/s"}).better == "higher"
    assert rule_for("data.track_x", own) == MetricRule("same", 0.05, 0, False, 0.1)
    assert rule_for("train.track_x('cpu')", own) == MetricRule("same", 0.1, 0, True, 0.2)
    assert rule_for("train.track_x('cuda')", own) == MetricRule("same", 2.5, 0.5, True, 5)


def test_rules_change_the_verdicts_of_a_suite_that_is_not_edited(repo):
    names = ("plain", "score", "loose", "tiny", "shown")
    suite = "".join(f"def track_{name}(): return code_.VALUE\n" for name in names)
    repo.commit({"code_.py": "VALUE = 10", "benchmarks/a.py": f"import code_\n{suite}"})
    rules = [
        {"match": "score", "better": "higher"},
        {"match": "loose", "threshold": "50%"},
        {"match": "tiny", "tolerance": 3},
        {"match": "shown", "report_only": True},
    ]
    repo.configure(stepwatch={"rules": rules})
    repo.write({"code_.py": "VALUE = 12"})
    results = stepwatch.compare(config=repo.path).results
    assert {r.name.removeprefix("a.track_"): (r.verdict, r.fails_gate) for r in results} == {
        "plain": ("regressed", True),
        "score": ("improved", False),
        "loose": ("unchanged", False),
        "tiny": ("unchanged", False),
        "shown": ("regressed", False),
    }


@pytest.mark.parametrize(
    ("section", "seconds"),
    [
        ({}, (120, 780)),
        ({"budget": "2m"}, (120, 0)),
        ({"budget": "1m", "overtime": "5m"}, (60, 300)),
        ({"overtime": 0}, (120, 0)),
    ],
)
def test_a_budget_that_is_set_gets_no_overtime_unless_that_is_set_too(section, seconds):
    settings = read_settings(section)
    assert (settings.budget_s, settings.overtime_s) == seconds


@pytest.mark.parametrize("zero", ["0", "0s", "0.0 MIN"])
def test_the_flag_and_the_argument_turn_overtime_off_as_the_file_does(repo, zero):
    repo.commit({"benchmarks/s.py": "def track_one(): return 1"})
    assert repo.compare("HEAD", "--overtime", zero).report["overtime_s"] == 0
    config = repo.path / "asv.conf.json"
    assert stepwatch.compare("HEAD", overtime=zero, config=config).overtime_s == 0
