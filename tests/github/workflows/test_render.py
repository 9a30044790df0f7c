import json
import re
import subprocess
from types import SimpleNamespace

import pytest

from stepwatch.config.project import load_config
from stepwatch.config.settings import read_settings
from stepwatch.errors import UserError
from stepwatch.github.workflows import source
from stepwatch.github.workflows.render import workflow_files
from tests.github.programs import ROOT, program
from tests.github.workspace import runner
from tests.repos import Repo

COMMIT = "1234abcd" * 5
PINNED = f"git+https://example.com/octo/stepwatch@{COMMIT}"
ARCHIVE = "https://example.com/stepwatch-1.0-py3-none-any.whl"
HISTORY = ".github/workflows/stepwatch-history.yml"


def generated(repo, source=ARCHIVE, **settings):
    repo.configure(stepwatch=settings)
    return workflow_files(load_config(repo.path / "asv.conf.json"), source)


def lint(root):
    for command in ([program("actionlint")], [program("zizmor"), "--offline", ".github"]):
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def test_this_repository_uses_what_the_templates_give():
    files = workflow_files(load_config(ROOT / "asv.conf.json"), str(ROOT)).files
    own = {path.relative_to(ROOT).as_posix(): path for path in ROOT.glob(".github/**/*.yml")}
    assert {name: path.read_text() for name, path in own.items() if "stepwatch" in name} == files
    lint(ROOT)


@pytest.mark.parametrize(
    "service",
    [
        {},
        {"pages": "docs/speed", "accept_label": "it's: slow #1"},
        {"pages": False, "issues": False},
    ],
)
def test_generated_workflows_pass_both_linters_and_pin_every_action(repo, service):
    made = generated(repo, github=service)
    repo.write(made.files)
    lint(repo.path)
    text = "".join(made.files.values())
    assert all(
        re.fullmatch(r"\./.+|.+@[0-9a-f]{40}", use) for use in re.findall(r"\buses: (\S+)", text)
    )
    assert ("id-token" in text) == ("pages" not in service)
    assert ("pages: write" in text) == (service.get("pages") is not False)
    assert text.count(", pages: ") >= 2, "`store` asks whether Pages serves the results branch"
    assert ("issues: write" in text) == ("issues" not in service)
    assert ARCHIVE in text and not made.warnings


def test_a_cache_ends_with_any_file_that_a_subprojects_environment_is_built_from(repo):
    repo.configure(repo_subdir="models/gpt")
    made = workflow_files(load_config(repo.path), ARCHIVE)
    (action,) = (text for path, text in made.files.items() if str(path).endswith("action.yml"))
    assert "'models/gpt/**/constraints*.txt'" in action and "'*.lock'" in action
    assert "'**/*.lock'" not in action  # a neighbour's


def test_a_configuration_in_a_sub_folder_and_another_main_branch_are_named(repo):
    document = {"version": 1, "repo": "../..", "branches": ["trunk"]}
    repo.write({"tools/asv/asv.conf.json": json.dumps(document)})
    text = "".join(
        workflow_files(load_config(repo.path / "tools/asv/asv.conf.json"), PINNED).files.values()
    )
    assert 'STEPWATCH_CONFIG: "tools/asv/asv.conf.json"' in text and 'branches: ["trunk"]' in text


@pytest.mark.parametrize("named", ["HEAD", "origin/main"])
def test_pushes_to_the_main_branch_start_the_history_wherever_init_ran(repo, named):
    repo.commit()
    repo.git("switch", "-c", "add-benchmarks")
    repo.configure(branches=[named])
    made = workflow_files(load_config(repo.path), ARCHIVE)
    assert 'branches: ["main"]' in made.files[HISTORY] and not made.warnings


def test_it_warns_of_a_main_branch_that_a_job_would_not_find(repo):
    repo.git("update-ref", "refs/remotes/origin/develop", repo.commit())
    repo.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    repo.configure(branches=["HEAD"])
    made = workflow_files(load_config(repo.path), ARCHIVE)
    assert 'branches: ["develop"]' in made.files[HISTORY]
    assert '"branches": ["develop"]' in made.warnings[0]


def test_it_warns_of_own_machines_and_of_an_existing_site(repo):
    repo.write({".github/workflows/docs.yml": "uses: actions/deploy-pages@v5"})
    machines, site = generated(repo, runners=[runner("gpu")]).warnings
    assert "require approval" in machines and "docs.yml already deploys" in site


def test_it_says_what_public_site_gives_away_and_needs_no_other_workflows(repo):
    made = generated(repo, github={"public_site": True})
    assert "source lines" in made.warnings[0] and made.files == generated(repo).files


def test_it_warns_that_a_runner_lacks_linked_data(repo):
    (warning,) = generated(repo, link=["data"]).warnings
    assert '"link" will fail' in warning


@pytest.mark.parametrize("text", ["stepwatch", "stepwatch==0.1", "", "https://x/${{ secrets.A }}"])
def test_a_bare_name_is_no_source(repo, text):
    with pytest.raises(UserError, match="--source"):
        generated(repo, text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"git+file:///srv/stepwatch@{COMMIT}", "on this machine only"),
        (f"git+ssh://git@example.com/stepwatch@{COMMIT}", "SSH key"),
        (f"git+https://me:hunter2@example.com/stepwatch@{COMMIT}", "credentials were left out"),
        ("https://example.com/stepwatch.git", "names no commit"),
    ],
)
def test_a_source_that_will_not_do_is_warned_of(repo, text, warning):
    made = generated(repo, text)
    assert warning in made.warnings[0] and "hunter2" not in str(made)


def installed_from(monkeypatch, origin):
    found = SimpleNamespace(read_text=lambda name: origin and json.dumps(origin))
    monkeypatch.setattr(source.metadata, "distributions", lambda name: [found])


def test_a_copy_from_git_pins_its_commit(repo, monkeypatch):
    vcs = {"vcs": "git", "requested_revision": "main", "commit_id": COMMIT}
    installed_from(monkeypatch, {"url": "https://example.com/octo/stepwatch", "vcs_info": vcs})
    assert generated(repo, None) == generated(repo, PINNED)


def test_a_copy_from_a_clone_pins_its_origin_once_that_has_the_commit(repo, tmp_path, monkeypatch):
    clone = Repo(tmp_path / "my clone")
    commit = clone.commit()
    installed_from(monkeypatch, {"url": clone.path.as_uri(), "dir_info": {}})
    assert "on this machine only" in generated(repo, None).warnings[0]
    clone.git("remote", "add", "origin", "git@example.com:octo/stepwatch.git")
    assert "has not been pushed" in generated(repo, None).warnings[0]
    clone.git("update-ref", "refs/remotes/origin/main", commit)
    assert generated(repo, None) == generated(
        repo, f"git+https://example.com/octo/stepwatch.git@{commit}"
    )


def test_a_copy_of_unknown_origin_writes_no_workflows(repo, monkeypatch):
    installed_from(monkeypatch, None)
    made = generated(repo, None)
    assert not made.files and "--source" in made.warnings[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"runners": [runner("a/b")]}, r"runners\[0\].*names a folder"),
        ({"runners": [runner("a"), runner("A")]}, "two .runners. are named"),
        ({"runners": [runner("a", backends=["tpu"])]}, "no backend 'tpu'"),
        ({"runners": [runner("a", shard=2)]}, 'Did you mean "shards"'),
        ({"runners": [runner("a", shards=0)]}, "shards"),
        ({"runners": [runner("a", labels=[])]}, "runs-on"),
        ({"github": {"pages": "../up"}}, "sub-folder"),
        ({"github": {"public_site": "no"}}, "github.public_site"),
        ({"github": {"deadline": "soon"}}, "github.deadline"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        read_settings(settings)
