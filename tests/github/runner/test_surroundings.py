import json
import os
import sys

import pytest

from stepwatch.config.service import DataLink, Runner
from stepwatch.errors import UserError
from stepwatch.github.matrix import HOSTED
from stepwatch.github.runner.surroundings import link_data, measuring_variables


def test_a_secret_is_passed_on_masked_in_results_and_unset_for_a_fork(workspace):
    workspace.repo.configure(stepwatch={"github": {"secrets": ["HF_TOKEN", "OTHER"]}})
    os.environ |= {"HF_TOKEN": 'a "sécret"', "OTHER": ""}
    job = workspace.job()
    variables = measuring_variables(job, HOSTED)
    assert variables["HF_TOKEN"] == 'a "sécret"' and not {"OTHER", "GITHUB_TOKEN"} & set(variables)
    for escapes in (True, False):
        document = json.dumps(['no a "sécret"!'], ensure_ascii=escapes)
        assert json.loads(job.without_secrets(document)) == ["no ***!"]


def test_a_fork_keeps_nothing_where_the_main_branch_looks(workspace):
    own = workspace.job().kept_folder
    os.environ["STEPWATCH_FORK"] = "true"
    assert workspace.job().kept_folder != own


@pytest.mark.parametrize(
    ("variables", "backends", "torch"),
    [
        ({"RUNNER_ENVIRONMENT": "github-hosted"}, (), "cpu"),
        ({"RUNNER_ENVIRONMENT": "github-hosted", "UV_TORCH_BACKEND": "cu130"}, (), "cu130"),
        ({"RUNNER_ENVIRONMENT": "github-hosted"}, ("cuda",), None),
        ({"RUNNER_ENVIRONMENT": "self-hosted"}, (), None),
    ],
)
def test_a_hosted_runner_without_a_gpu_downloads_no_cuda(
    workspace, monkeypatch, variables, backends, torch
):
    monkeypatch.setattr(sys, "platform", "linux")
    os.environ.pop("UV_TORCH_BACKEND", None)
    os.environ |= {"PATH": ""} | variables
    found = measuring_variables(workspace.job(), Runner("a", ("a",), backends))
    assert found.get("UV_TORCH_BACKEND") == torch


def test_data_is_linked_but_never_over_the_checkouts_files_or_out_of_it(tmp_path):
    root, data = tmp_path / "checkout", tmp_path / "data"
    for folder in (root / "src", data):
        folder.mkdir(parents=True)
    (root / "out").symlink_to(tmp_path)

    def link(path, source=data):
        link_data(root, Runner("a", ("a",), data=(DataLink(path, str(source)),)))

    for _ in range(2):
        link("sets/web")
    assert (root / "sets/web").resolve() == data
    for path in ("src", "out/web"):
        with pytest.raises(UserError, match="name a path that git ignores"):
            link(path)
    with pytest.raises(UserError, match="does not exist on the runner a"):
        link("more", tmp_path / "gone")
