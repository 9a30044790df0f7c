import pytest

from stepwatch.environments.packages.pins import read_pins
from stepwatch.errors import UserError

PYTHON = {"python_version": "3.11", "python_full_version": "3.11.7"}
GIT = "https://example.invalid/team/lib.git"
UV_LOCK = """
[[package]]
name = "Fast_Lib"
version = "1.0"
source = { registry = "https://example.invalid/simple" }
resolution-markers = ["python_full_version < '3.11'"]
[[package]]
name = "Fast_Lib"
version = "2.0"
source = { registry = "https://example.invalid/simple" }
resolution-markers = ["python_full_version >= '3.11'"]
[[package]]
name = "project"
version = "0.1"
source = { editable = "." }
"""


def pins_in(folder, files):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_pins(folder, files, PYTHON)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "# tools\n-e .\n./local\nFast.Lib == 2.0  # why\n"},
        {"requirements.txt": "fast-lib==2.0 \\\r\n    --hash=sha256:00\r\n"},
        {"requirements.txt": "fast-lib==2.0\r\n".encode("utf-16")},
        {"requirements.txt": "fast-lib==2.0\n".encode("utf-8-sig")},
        {"requirements.txt": "fast-lib==1.0; python_version<'3.9'\nfast-lib==2.0; os_name!=''"},
        {"requirements.txt": "fast-lib>=1", "constraints-for-ci.txt": "fast-lib==2.0"},
        {"pyproject.toml": "[project]\ndependencies = ['fast-lib==2.0']"},
        {"pyproject.toml": "[dependency-groups]\na = ['fast-lib==2.0', {include-group = 'b'}]"},
        {"pyproject.toml": "[tool.poetry.dependencies]\npython='^3.9'\nfast-lib={version='2.0'}"},
        {"pyproject.toml": "[project]\ndependencies = ['fast-lib>=1']", "uv.lock": UV_LOCK},
        {"poetry.lock": "[[package]]\nname = 'fast-lib'\nversion = '2.0'"},
        {"poetry.lock": "[[package]]\nname='fast-lib'\nversion='2.0'\nmarkers='extra == \"a\"'"},
        {"pylock.toml": "[[packages]]\nname = 'fast-lib'\nversion = '2.0'"},
    ],
)
def test_each_way_of_writing_a_pin_gives_the_same(tmp_path, files):
    found = pins_in(tmp_path, files).by_name
    assert {name: str(each.specifier) for name, each in found.items()} == {"fast-lib": "==2.0"}


@pytest.mark.parametrize(
    ("asked", "inside", "outside"),
    [
        ("^1.2", "1.9", "2.0"),
        ("^0.2.3", "0.2.9", "0.3"),
        ("~1.2.3", "1.2.9", "1.3"),
        (">=2", "3", "1"),
    ],
)
def test_poetrys_ranges_keep_their_meaning(tmp_path, asked, inside, outside):
    files = {"pyproject.toml": f"[tool.poetry.dependencies]\nlib = '{asked}'"}
    allowed = pins_in(tmp_path, files).by_name["lib"].specifier
    assert (inside in allowed, outside in allowed) == (True, False)


def test_a_file_says_where_to_look_and_nothing_else_reaches_pip(tmp_path):
    (tmp_path / "wheels").mkdir()
    text = "-f wheels\n--extra-index-url=https://example.invalid/cpu\n--target /elsewhere\nlib==1"
    assert pins_in(tmp_path, {"requirements.txt": text}).sources == [
        *("--find-links", str(tmp_path / "wheels")),
        *("--extra-index-url", "https://example.invalid/cpu"),
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": f"git+{GIT}@abc#subdirectory=py"},
        {"requirements.txt": f"-e git+{GIT}@abc#subdirectory=py"},
        {"uv.lock": f"[[package]]\nname='lib'\nsource={{git='{GIT}?subdirectory=py&rev=a#abc'}}"},
    ],
)
def test_a_commit_of_a_repository_is_a_pin(tmp_path, files):
    assert pins_in(tmp_path, files).by_name["lib"].url == f"git+{GIT}@abc#subdirectory=py"


def test_a_locks_own_index_is_used_for_its_packages(tmp_path):
    pins = pins_in(tmp_path, {"uv.lock": UV_LOCK})
    assert pins.sources_for(["fast-lib"]) == ["--extra-index-url", "https://example.invalid/simple"]
    assert pins.sources_for(["other"]) == []


def test_a_damaged_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r'pins in uv\.lock.*"pins": false'):
        pins_in(tmp_path, {"uv.lock": "<<<<<<< HEAD"})


def test_a_changed_file_stands_before_one_that_pins_the_same_package(tmp_path):
    for name, version in (("cpu.txt", 1), ("cuda.txt", 2)):
        (tmp_path / name).write_text(f"lib=={version}")
    pins = read_pins(tmp_path, ["cpu.txt", "cuda.txt"], PYTHON, edited=[("cuda.txt", "lib")])
    assert str(pins.by_name["lib"]) == "lib==2"


@pytest.mark.parametrize("build", ["cpu", "cu124"])
def test_of_a_locks_builds_the_installed_kind_is_taken(tmp_path, build):
    entry = '[[package]]\nname = "torch"\nversion = "2.6+{0}"\nsource = {{registry = "x://{0}"}}\n'
    (tmp_path / "uv.lock").write_text(entry.format("cpu") + entry.format("cu124"))
    pins = read_pins(tmp_path, ["uv.lock"], PYTHON, installed={"torch": f"2.5+{build}"})
    assert str(pins.by_name["torch"]) == f"torch==2.6+{build}"
    assert pins.sources_for(["torch"]) == ["--extra-index-url", f"x://{build}"]
