"""Results go from a machine that may only read, through an artifact, to a job that pushes."""

import itertools
import json
import shutil

import pytest

from stepwatch.errors import UserError
from stepwatch.github.main_branch import recording, storing
from stepwatch.github.main_branch.outbox import Outbox
from stepwatch.history.branch.merge import Mirror
from tests.github.stand_in.server import Fault, Reply
from tests.github.workspace import FORK, runner, zipped
from tests.history.folders import Folder

UPLOAD = "stepwatch-results-gpu"


@pytest.fixture
def files(workspace, tmp_path):
    """Two commits' results on each of two machines, by their names on the branch."""
    workspace.set_up(runners=[runner("gpu"), runner("mac")])
    folder = Folder(tmp_path / "elsewhere", commits=2)
    for machine in ("gpu", "mac"):
        folder.add("suite.time_step", [1.0, 2.0], machine=machine)
    paths = folder.results.rglob("*.json")
    return {p.relative_to(folder.results.parent).as_posix(): p.read_bytes() for p in paths}


def of(machine, files):
    return {name: text for name, text in files.items() if f"/{machine}/" in name}


def start_job(workspace, job):
    """In a new run, and a clean checkout."""
    run = workspace.github.start_own_run("1" * 40)
    workspace.enter("machine", job, run)
    shutil.rmtree(workspace.repo.path / ".asv", ignore_errors=True)
    return run


def store(workspace):
    """Returns the names on the results branch."""
    start_job(workspace, "publish")
    storing.store(workspace.job())
    if not workspace.github.git("for-each-ref", "refs/heads/stepwatch-results"):
        return set()
    listing = workspace.github.git("ls-tree", "-r", "--name-only", "stepwatch-results")
    return {name for name in listing.decode().split() if "/" in name}


def test_an_upload_outlives_a_job_that_could_not_push_it(workspace, github, files):
    for machine in ("gpu", "mac"):
        run = github.start_own_run("1" * 40)
        github.add_artifact(run["id"], f"stepwatch-results-{machine}", zipped(of(machine, files)))
    start_job(workspace, "record")
    with pytest.raises(UserError):
        storing.store(workspace.job())
    github.faults.append(Fault(r"GET actions/artifacts/\d+/zip", Reply({"message": "Gone"}, 410)))
    assert store(workspace) == set(of("mac", files)) and github.artifact_names() == [UPLOAD]
    assert store(workspace) == {*of("mac", files), *of("gpu", files)}
    assert not github.artifact_names()


def test_a_machine_speaks_for_itself_alone_and_accepts_nothing(workspace, github, files):
    others = {
        "stepwatch/acceptances/a.json": "{}",
        "stepwatch/anchors/a.json": '{"machine": "mac"}',
        "results/gpu/../mac/a.json": "{}",
        "results/gpu/damaged.json": "{",
    }
    github.add_artifact(github.start_own_run("1" * 40)["id"], UPLOAD, zipped(files | others))
    assert store(workspace) == {"results/benchmarks.json", *of("gpu", files)}


def test_only_the_historys_own_runs_may_upload(workspace, github, files):
    for difference in (
        {"event": "pull_request"},
        {"head_branch": "topic"},
        {"head_repository": {"full_name": FORK}},
        {"path": ".github/workflows/other.yml"},
    ):
        run = github.start_own_run("1" * 40)
        run |= difference
        github.add_artifact(run["id"], UPLOAD, zipped(files))
    assert store(workspace) == set()


def test_a_machine_sends_again_what_a_dead_job_left_until_the_branch_has_it(tmp_path, files):
    own, numbers = of("gpu", files), itertools.count()

    def job(on_branch, measured):
        """Returns what it would upload."""
        home = tmp_path / f"job-{next(numbers)}"

        def write(written):
            for name, text in written.items():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                (home / name).write_bytes(text)

        write({"results/benchmarks.json": b'{"old": {}, "version": 2}'} | on_branch)
        outbox = Outbox(
            Mirror(home / "results", print), "gpu", tmp_path / "kept", home / "out", str
        )
        outbox.recover()
        write(measured)
        outbox.update()
        sent = (home / "out").rglob("*.json")
        return {path.relative_to(home / "out").as_posix(): path.read_bytes() for path in sent}

    assert job({}, own) == job({}, {}) == own
    assert job(own, {}) == {} and not list((tmp_path / "kept").rglob("*.json"))
    (listing,) = job(
        own, {"results/benchmarks.json": b'{"old": {}, "new": {}, "version": 2}'}
    ).values()
    assert json.loads(listing) == {"new": {}, "version": 2}


@pytest.mark.slow
def test_the_history_gives_way_to_a_pull_request_and_queues_the_rest(workspace, github):
    suite = """
        import time, model
        def track_cost():
            time.sleep(model.PAUSE_S)
            return 1
    """
    workspace.repo.configure(stepwatch={"runners": [runner("gpu", install="")], "anchor": False})
    workspace.repo.commit({"benchmarks/suite.py": suite, "model.py": "PAUSE_S = 30"})
    newest = workspace.repo.commit({"model.py": "PAUSE_S = 0"})
    waiting = github.start_run(github.open_pull("1" * 40)["head"])
    github.set_job(waiting, "measure gpu", "queued", labels=["self-hosted", "gpu"])
    run = start_job(workspace, "record")
    recording.record(workspace.job(), "gpu", workspace.folder / "out")
    workspace.upload(run, UPLOAD, workspace.folder / "out")
    measured = {name[12:20] for name in store(workspace) if name.startswith("results/gpu/")}
    assert measured == {newest[:8], "machine."}
    assert github.dispatches == [("stepwatch-history.yml", "main", {"runner": "gpu"})]
