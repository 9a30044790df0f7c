import json

import pytest

from stepwatch.config.project import MAX_BYTES, MAX_NESTING, find_config, load_config, repeated_key
from stepwatch.errors import UserError
from tests.repos import CONFIG

DOCUMENT = CONFIG | {"project": "modèle", "stepwatch": {"threshold": 0.03, "budget": 90}}
CLEAN = json.dumps(DOCUMENT, indent=2, ensure_ascii=False)


def write(folder, content, name="asv.conf.json"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"// [[ it's ours\n{CLEAN} /* end */", "asv.conf.json"),
        (CLEAN.replace("90", "90,").replace('"main"', '"main",'), "asv.conf.json"),
        (CLEAN.replace("\n", "\r\n"), "asv.conf.json"),
        (CLEAN.encode("utf-8-sig"), "asv.conf.json"),
        (CLEAN.replace("0.03", '"3 %"').replace("90", '"1.5m"'), "asv.conf.json"),
        (CLEAN.replace("0.03", '"0.03"').replace("90", '"90 seconds"'), "asv.conf.json"),
        (CLEAN, "asv.conf.jsonc"),
    ],
    ids=["comments", "commas", "crlf", "bom", "units", "strings", "jsonc"],
)
def test_a_file_as_people_write_it_reads_like_a_clean_one(tmp_path, content, name):
    clean = load_config(write(tmp_path / "clean", CLEAN))
    write(tmp_path / "mes modèles", content, name)
    config = load_config(tmp_path / "mes modèles")
    assert (config.asv, config.settings) == (clean.asv, clean.settings)
    assert (config.settings.threshold, config.settings.budget_s) == (0.03, 90)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        ('{"version": 1,\n "repo": "." "project": "x"}', "line 2"),
        ("[]", "Expected `object`"),
        ('{"version": 1}', "missing required field `repo`"),
        (CLEAN.encode("latin-1"), "Save it as UTF-8"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (json.dumps(CONFIG | {"branches": "main"}), "branches"),
        (json.dumps(CONFIG | {"version": 2}), "Set it to 1"),
        (json.dumps(CONFIG | {"StepWatch": {}}), 'Did you mean "stepwatch"?'),
        (json.dumps(CONFIG | {"stepwach": {}}), 'Did you mean "stepwatch"?'),
        (json.dumps(CONFIG | {"threshold": 0.1}), 'Move it into "stepwatch"'),
        (" " * MAX_BYTES + CLEAN, "over 256 KiB"),
        ("[" * 100_000, f"nested over {MAX_NESTING} deep"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    path = write(tmp_path, content)
    with pytest.raises(UserError) as raised:
        load_config(path)
    assert str(path) in str(raised.value) and message in str(raised.value)


def test_an_escaped_emoji_is_the_emoji(tmp_path):
    assert load_config(write(tmp_path, json.dumps(CONFIG | {"project": "🤗"}))).asv.project == "🤗"


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('{"a": {"b": 1}, "c": [{"b": "{"}, {"b": 2}], /* "a": */ "b": ":"}', None),
        ("{name: [1, {x: 2}], other: 1, 'n\\u0061me': 2}", "name"),
    ],
)
def test_a_key_that_is_repeated_is_found_however_it_is_spelled(text, key):
    assert repeated_key(text) == key


def test_nesting_up_to_the_limit_and_other_tools_keys_are_accepted(tmp_path):
    deep = json.loads('{"[": ' * (MAX_NESTING - 1) + "1" + "}" * (MAX_NESTING - 1))
    assert load_config(write(tmp_path, json.dumps(CONFIG | {"x": deep}))).document["x"] == deep


def test_the_nearest_file_is_found_and_never_one_outside_the_repository(tmp_path):
    write(tmp_path, CLEAN)
    root = tmp_path / "repository"
    (root / ".git").mkdir(parents=True)
    with pytest.raises(UserError, match="Run `stepwatch init`"):
        load_config(root)

    below = write(root / "asv", CLEAN)
    assert find_config(root / "src/deep") == below
    write(root / "asv", CLEAN, "asv.conf.jsonc")
    with pytest.raises(UserError, match="Choose one with --config"):
        find_config(root)
    assert write(root, CLEAN) == find_config(root / "src/deep")
