"""What the configuration adds to the jobs, and what each job may do."""

import pytest
import yaml

from stepwatch.config.settings import read_settings
from stepwatch.errors import UserError
from tests.github.workflows.test_render import PINNED, generated, lint
from tests.github.workspace import runner

EVERYTHING = {
    "secrets": ["HF_TOKEN"],
    "git_secret": "READ_TOKEN",
    "setup": ["echo 'a: b' # é", {"uses": f"octo/setup@{'a' * 40}", "with": {"x": "y"}}],
    "after": ["./notify.sh"],
    "lfs": True,
    "submodules": True,
    "skip_drafts": True,
    "hosted_python": "3.13",
    "cache": ["pip", "huggingface"],
}


def jobs_of(made):
    return {
        (name.removeprefix(".github/workflows/stepwatch-").removesuffix(".yml"), key): job
        for name, text in made.files.items()
        for key, job in yaml.safe_load(text).get("jobs", {}).items()
    }


def test_every_job_that_measures_gets_the_set_up_and_may_only_read(repo):
    box = runner("gpu", group="lab", container={"image": "cuda", "options": "--gpus all"})
    made = generated(repo, runners=[box], github=EVERYTHING)
    repo.write(made.files)
    lint(repo.path)
    jobs = jobs_of(made)
    own = {k: job for k, job in jobs.items() if job.get("runs-on", "ubuntu-latest")[0] == "$"}
    assert set(own) == {("pull-request", "measure"), ("machine", "record"), ("find", "find")}
    for job in own.values():
        checkout, cache, *setup, lfs, _ = job["steps"]
        assert set(job["permissions"].values()) == {"read"} and "container" in job
        assert (checkout["with"]["lfs"], checkout["with"]["submodules"]) == (True, "recursive")
        assert cache["with"]["path"].split() == ["~/.cache/pip", "~/.cache/huggingface/hub"]
        assert setup == [{"run": EVERYTHING["setup"][0]}, EVERYTHING["setup"][1]]
        assert "secrets.HF_TOKEN" in job["env"]["HF_TOKEN"] and lfs["with"]["step"] == "lfs"
    assert not any("HF_TOKEN" in str(jobs[key].get("steps")) for key in jobs)
    measure = own["pull-request", "measure"]
    guarded = [measure["env"]["HF_TOKEN"], measure["steps"][0]["with"]["token"]]
    guarded += [measure["steps"][1]["if"], measure["steps"][-1]["with"]["git-token"]]
    assert all(text.startswith("${{ !matrix.fork && ") for text in guarded)
    assert "token" not in measure["steps"][-1]["with"]
    assert 'python-version: "3.13"' in made.files[".github/actions/stepwatch/action.yml"]


def test_pages_can_reject_only_the_job_that_deploys(repo):
    jobs = jobs_of(generated(repo))
    assert [key for key, job in jobs.items() if "environment" in job] == [("machine", "deploy")]
    assert not any("deploy" in job.get("needs", ()) for job in jobs.values())


def test_it_warns_of_a_branch_that_serves_pages(repo):
    repo.git("update-ref", "refs/remotes/origin/gh-pages", repo.commit())
    assert "The branch gh-pages already deploys" in generated(repo).warnings[0]
    assert not generated(repo, github={"pages": "speed"}).warnings


def test_it_warns_of_what_a_runner_could_not_fetch_until_that_is_set_up(repo):
    repo.write({".gitmodules": "", ".gitattributes": "*.bin filter=lfs"})
    source, submodules, lfs = generated(repo, PINNED).warnings
    assert "git_secret" in source and '"submodules": true' in submodules and '"lfs": true' in lfs
    (cache,) = generated(repo, PINNED, github=EVERYTHING).warnings
    assert "can read the main branch's caches" in cache


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"github": {"secrets": ["hf_abc123"]}}, "never its value"),
        ({"github": {"git_secret": "GITHUB_TOKEN"}}, "cannot start with GITHUB_"),
        ({"github": {"setup": [{"name": "a"}]}}, 'either "run" or "uses"'),
        ({"github": {"paths": ["!docs"]}}, "paths_ignore"),
        ({"github": {"mention": ["a b"]}}, "@org/team"),
        ({"github": {"hosted_python": "3.9"}}, "3.11"),
        ({"runners": [runner("a", when=["weekly"])]}, "when"),
        ({"runners": [runner("a" * 50, when=["label"])]}, "shorten it"),
        ({"runners": [runner("a", data=[{"path": "../a", "source": "/a"}])]}, "inside the repo"),
        ({"runners": [runner("a", data=[{"path": "a", "source": "a"}])]}, "a full path"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        read_settings(settings)
