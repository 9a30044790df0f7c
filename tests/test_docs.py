"""The examples in the README and the docs are run, or else checked against the real program."""

import importlib.util
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import msgspec
import pyjson5
import pytest
import typer

import stepwatch
from stepwatch import git, workloads
from stepwatch.cli.app import app
from stepwatch.config import project, service, settings
from stepwatch.environments.checkouts import symlinks
from stepwatch.github.pull_request import part_file
from stepwatch.measure.suite import discovery
from tests.clocks import PATIENT_INIT
from tests.init.projects import new_project
from tests.repos import CONFIG

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PROGRAM = typer.main.get_command(app)
PAGES = {f"../{name}": ROOT / name for name in ("README.md", "CHANGELOG.md")} | {
    str(path.relative_to(DOCS)): path for path in sorted(DOCS.rglob("*.md"))
}
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Timings are left out of the runs, because a loaded machine may not decide them.
SELECTED = {
    "compare": ["--bench", "loss|memory|parameters|rounding|float64"],
    "run": ["--bench", "loss|logit|attributes"],
}

every_page = pytest.mark.parametrize("page", PAGES)


def blocks(page, *languages):
    return [text for kind, text in _BLOCK.findall(PAGES[page].read_text()) if kind in languages]


def commands(block):
    lines = (line.removeprefix("$ ") for line in block.replace("\\\n", "").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("stepwatch ")]


def files_in(page):
    """The Python blocks that open with their file's name."""
    named = (re.match(r"# (\S+\.py)\n", text) for text in blocks(page, "python"))
    return {match[1]: match.string for match in named if match}


@every_page
def test_commands_have_only_flags_that_exist(page):
    for arguments in commands("\n".join(blocks(page, "console", "sh"))):
        command = PROGRAM
        while hasattr(command, "commands") and not arguments[0].startswith("-"):
            command = command.commands[arguments.pop(0)]
        command.make_context("stepwatch", arguments)


@every_page
def test_configurations_load_and_python_compiles(page):
    for text in blocks(page, "json"):
        if '"stepwatch":' in text or '"plugins":' in text:
            document = pyjson5.decode(text if text.startswith("{") else f"{{{text}}}")
            project.parse_config(json.dumps(CONFIG | document).encode(), PAGES[page])
    for text in blocks(page, "python", "py"):
        compile(text, page, "exec")


@every_page
def test_links_lead_somewhere(page):
    prose = _BLOCK.sub("", PAGES[page].read_text())
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.+)", _BLOCK.sub("", target.read_text()))
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{name}#{anchor}"


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([^)#]+)", PAGES["README.md"].read_text()))
    assert set(PAGES) - listed == {"README.md", "../README.md", "../CHANGELOG.md"}


def test_the_pages_that_the_code_names_exist():
    files = [path for folder in ("src", "tools") for path in (ROOT / folder).rglob("*")]
    texts = (path.read_text() for path in files if path.suffix in (".py", ".jinja", ".html", ".js"))
    named = {page for text in texts for page in re.findall(r"\bdocs/([\w/-]+\.md)", text)}
    assert named and named - set(PAGES) == set()


def words_of(command):
    """Its flags, and the names and flags of its subcommands."""
    for parameter in command.params:
        yield from (flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag[0] == "-")
    for name, subcommand in getattr(command, "commands", {}).items():
        if not subcommand.hidden:
            yield from (name, *words_of(subcommand))


@pytest.mark.parametrize("name", PROGRAM.commands)
def test_a_commands_section_names_its_flags_and_no_others(name):
    page = _BLOCK.sub("", PAGES["reference/commands.md"].read_text())
    section = page.partition(f"\n## `stepwatch {name}`\n")[2].partition("\n## ")[0]
    named = {word for code in re.findall(r"`([^`]+)`", section) for word in code.split()}
    named |= {
        short for long, short in re.findall(r"`(--\S+)[^`]*`, `(-\w)`", page) if long in named
    }
    real = set(words_of(PROGRAM.commands[name]))
    assert section and real - named == set()
    assert {word for word in named if word.startswith("--")} - real == set()


def test_the_references_name_every_key_limit_and_public_name():
    records = (
        settings.Settings,
        settings.Override,
        service.Runner,
        service.Service,
        project.AsvKeys,
    )
    keys = [field.encode_name for record in records for field in msgspec.structs.fields(record)]
    limits = (
        f"{project.MAX_BYTES // 1024} KiB, nested {project.MAX_NESTING} deep",
        f"| {discovery.MAX_COMBINATIONS:,} |",
        f"| {service.MAX_JOBS} |",
        f"| {part_file.MOST_BYTES // 2**20} MiB |",
        f"| {symlinks.MOST_MIRRORED:,} entries |",
        f"| {git.MOST_SUBJECT_CHARACTERS} characters |",
    )
    reference = PAGES["reference/configuration.md"].read_text()
    assert [
        text for text in (*(f"`{key}`" for key in keys), *limits) if text not in reference
    ] == []
    api = PAGES["reference/python-api.md"].read_text()
    assert [name for name in stepwatch.__all__ if f"`{name}`" not in api] == []
    classes = PAGES["reference/workloads.md"].read_text()
    offered = [getattr(workloads, name) for name in workloads.__all__]
    metrics = [metric.name for each in offered for metric in getattr(each, "metrics", ())]
    names = (*workloads.__all__, *metrics)
    assert [name for name in names if not re.search(rf"`{name}\b", classes)] == []


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """A repository in which first-benchmark.md was followed, and what each command printed."""
    page = "guides/first-benchmark.md"
    repo = new_project(tmp_path_factory.mktemp("first"), {"model.py": files_in(page)["model.py"]})
    printed = {}
    for kind, text in _BLOCK.findall(PAGES[page].read_text()):
        if kind == "python" and text.startswith("# benchmarks/"):
            repo.write(files_in("reference/configuration.md") | {text.split()[1]: text})
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            repo.write({"model.py": (repo.path / "model.py").read_text().replace(old, new)})
        for arguments in commands(text):
            flags = SELECTED.get(arguments[0], ())
            done = repo.stepwatch(*arguments, *flags, prelude=PATIENT_INIT)
            assert done.returncode == (arguments[0] == "compare"), done.stdout + done.stderr
            printed[arguments[0]] = (text, done.stdout)
    return repo, printed


def test_the_first_benchmark_goes_as_shown(followed):
    repo, printed = followed
    shown, real = printed["init"]
    assert real.startswith(shown.partition("\n")[2])

    shown, real = printed["compare"]
    exact_row = re.compile(r"(?m)^\S (\w+) +(\S+) .* exact\b")
    assert exact_row.findall(real) == exact_row.findall(shown) != []
    assert re.search(r"why: .*", shown)[0] in real

    measured = {r["name"] for r in stepwatch.load_history(repo=repo.path) if r["status"] == "ok"}
    assert {
        "inference.Forward.track_logit_scale(256)",
        "attributes.track_rounding_error",
    } <= measured


def run_example(text, repo):
    done = subprocess.run(
        [sys.executable, "-c", text], cwd=repo.path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_compare_example_finds_that_regression(followed):
    printed = run_example(blocks("reference/python-api.md", "python")[0], followed[0])
    assert re.fullmatch(r"starter.Train.track_peak_memory grew by \d+\.\d%\nfailed\n", printed)


@pytest.mark.skipif(not importlib.util.find_spec("pandas"), reason="pandas is not installed")
def test_pandas_takes_a_history(followed):
    example = blocks("reference/python-api.md", "python")[1]
    printed = run_example(f"{example}\nprint(frame['value'].dtype, *frame['name'])", followed[0])
    assert "float64" in printed and "starter.Train.track_loss" in printed


def test_the_workload_examples_give_values(repo):
    model = (
        "from torch import nn\n"
        "def GPT(vocab_size, layers):\n"
        "    return nn.Sequential(nn.Embedding(vocab_size, 16), nn.Linear(16, vocab_size))"
    )
    examples = blocks("guides/workloads.md", "python")
    files = {f"benchmarks/example{n}.py": text for n, text in enumerate(examples)}
    repo.commit({"model.py": model, **files})
    bench = "track_(loss$|output$|guard_time|cache_error|curve_error)"
    done = repo.stepwatch("check", "--bench", bench, "--json", "-")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["results"]
    measured = {row["name"].partition(".")[0] for row in results if row["status"] == "ok"}
    assert len(measured) == len(examples) > 0
