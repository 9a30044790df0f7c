"""A script under a launcher, which stepwatch reaches through the start-up hook."""

import multiprocessing
import sys

import pytest

from stepwatch.script_host import launching
from stepwatch.workloads.script.protocol import Launch, Order, Stepped
from tests.clocks import WHOLE_WINDOWS
from tests.guard.guarded import AS_ON_MACOS, require_supervisor, variables_for
from tests.waiting import is_gone
from tests.workloads.script.test_ending import CLEANS_UP
from tests.workloads.support import needs

pytestmark = pytest.mark.slow

LOOP = """
    import sys, time, lib
    def main():
        for step in range(lib.STEPS):
            time.sleep(lib.STEP_S)
            print("step")
        lib.end()
    if __name__ == "__main__":
        main()
"""
LIB = "import os, sys\nSTEPS, STEP_S = {steps}, {step_s}\ndef end(): {end}\n"
PROJECT = '[project]\nname = "p"\nversion = "1"\nscripts = {fit = "train:main"}\n'
# In MLX, since each of the eight ranks would take seconds to import torch.
RANKS = """
    import os, lib, mlx.core as mx, mlx.optimizers
    optimizer, weights = mlx.optimizers.SGD(0.0), {"w": mx.array(1.0)}
    loss = mx.value_and_grad(lambda weights: weights["w"] * lib.LOSSES[int(os.environ["RANK"])])
    while True:
        weights = optimizer.apply_gradients(loss(weights)[1], weights)
"""
STARTS_RANKS = """
    import os, subprocess, sys
    ranks = [{"RANK": rank, "WORLD_SIZE": "2"} for rank in "01"]
    started = [subprocess.Popen([sys.executable, "train.py"], env=os.environ | r) for r in ranks]
    def main():
        sys.exit(max(rank.wait() for rank in started))
"""
SPAWNS = """
    import random, numpy.random, torch, lib
    random.seed(0)
    def train(rank, store):
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        own = random.random(), numpy.random.rand(), numpy.random.default_rng().random()
        torch.distributed.all_gather_object(drawn := [None, None], own)
        assert [a == b for a, b in zip(*drawn)] == [True, False, False], drawn
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.0)
        while True:
            (weight * lib.LOSSES[rank] * (torch.initial_seed() - 7918)).sum().backward()
            optimizer.step()
    if __name__ == "__main__":
        import os
        torch.multiprocessing.spawn(train, (os.path.abspath("store"),), nprocs=2)
"""


def lib(steps=10**6, step_s=0.002, end="pass"):
    return {"lib.py": LIB.format(steps=steps, step_s=step_s, end=end)}


def row_of(repo, command, *flags, metric="step_time", **options):
    script = ("--script", command, "--bench", metric, "--no-explain")
    (row,) = repo.compare(*script, *flags, **options).rows.values()
    return row


def test_a_console_script_is_timed_with_each_commits_code(repo):
    repo.commit({"train.py": LOOP, "pyproject.toml": PROJECT} | lib())
    repo.write(lib(step_s=0.01))
    row = row_of(repo, "fit", "--step-line", "step")
    assert row["verdict"] == "regressed"
    assert row["base"] >= 0.002
    assert row["head"] >= 0.01


@pytest.mark.parametrize(
    ("end", "said"),
    [
        ("1 / 0", "after step 30: ZeroDivisionError: division by zero"),
        ("sys.exit(3)", "after step 30: exit status 3"),
        ("os._exit(0)", "its process died"),
    ],
)
def test_a_late_failure_under_a_launcher_is_broken(repo, end, said):
    repo.commit({"train.py": LOOP, "pyproject.toml": PROJECT} | lib(30))
    repo.write(lib(30, end=end))
    row = row_of(repo, "fit", "--step-line", "step", windows=WHOLE_WINDOWS)
    assert row["verdict"] == "broken"
    assert said in row["reason"]


def test_the_ranks_of_any_launcher_answer_as_one(repo):
    needs("mlx")
    files = {"train.py": RANKS, "start.py": STARTS_RANKS, "lib.py": "LOSSES = [1.0, 3.0]"}
    repo.commit(files | {"pyproject.toml": PROJECT.replace("train:", "start:")})
    repo.write({"lib.py": "LOSSES = [1.0, 5.0]"})
    row = row_of(repo, "fit", metric="loss")
    assert (row["verdict"], row["base"], row["head"]) == ("regressed", 2, 3)


def test_a_shell_script_runs_in_a_view_and_its_script_cleans_up(repo, tmp_path):
    (marks := tmp_path / "kept/marks").mkdir(parents=True)
    (checkpoint := tmp_path / "checkpoint").write_text("a week")
    shell = f"set -e; rm {checkpoint}; python -c pass; PYTHONPATH=. python train.py {marks}"
    repo.commit({"train.py": CLEANS_UP.format(loop="steps()"), "lib.py": "", "run.sh": shell})
    flags = ("--step-line", "^step", "--writable", marks.parent)
    row = row_of(repo, "./run.sh", *flags, metric="startup_time", env=variables_for("view"))
    assert row["verdict"] == "unchanged"
    assert row["pairs"] >= 2
    assert checkpoint.read_text() == "a week"
    assert sorted(path.name for path in marks.parent.rglob("*")) == ["marks", "ran"]


def test_a_shell_script_is_refused_where_the_guard_could_not_see_it(repo, tmp_path):
    (checkpoint := tmp_path / "checkpoint").write_text("a week")
    repo.commit({"run.sh": f"rm {checkpoint}"})
    done = repo.compare(
        "--script", "bash run.sh", env=variables_for("portable"), prelude=AS_ON_MACOS
    )
    assert done.returncode == 2
    assert "bash could change your files" in done.stdout
    assert checkpoint.exists()


def test_a_shell_script_needs_no_view_where_its_system_calls_are_judged(repo, tmp_path):
    require_supervisor()
    (checkpoint := tmp_path / "checkpoint").write_text("a week")
    repo.commit({"run.sh": f"rm -f {checkpoint}; python job.py", "job.py": "print('step')\n" * 30})
    flags = ("--step-line", "step", "--bench", "memory_growth")
    done = repo.compare("--script", "bash run.sh", *flags, env=variables_for("portable"))
    assert list(done.verdicts.values()) == ["unchanged"]
    assert f"kept from changing {checkpoint}" in done.report["notes"][-1]
    assert checkpoint.exists()


def test_a_failure_is_seen_though_the_shell_swallows_it(repo):
    repo.write({"run": "#!/bin/sh\npython train.py | cat"})
    (repo.path / "run").chmod(0o755)
    repo.commit({"train.py": LOOP} | lib(30))
    repo.write(lib(30, end="sys.exit('the loss is NaN')"))
    row = row_of(
        repo, "./run", "--step-line", "step", windows=WHOLE_WINDOWS, env=variables_for("view")
    )
    assert row["verdict"] == "broken"
    assert "after step 30: the loss is NaN" in row["reason"]


def test_a_stuck_script_in_a_session_of_its_own_is_located_and_ended(repo, tmp_path):
    # Like a library's destructor, C's `sleep` holds the process up after Python has shut down.
    stuck = """\
        import atexit, ctypes, os, signal, time
        os.setsid()
        atexit.register(signal.pthread_sigmask, signal.SIG_BLOCK, signal.valid_signals())
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.sleep, 60, None)
        time.sleep(600)
    """
    repo.commit({"run.sh": "exit 1"})
    repo.write({"train.py": stuck, "run.sh": f"python train.py & echo $! >> {tmp_path}/pids; wait"})
    flags = ("--script-timeout", "5", "--writable", tmp_path / "pids")
    row = row_of(repo, "run.sh", *flags, env=variables_for("view"))
    assert "at train.py:6" in row["reason"]
    started = set(map(int, (tmp_path / "pids").read_text().split()))
    assert started
    assert all(map(is_gone, started))


def test_a_script_that_spawns_its_ranks_is_a_launcher(repo):
    repo.commit({"train.py": SPAWNS, "lib.py": "LOSSES = 1, 3"})
    row = row_of(repo, "train.py", metric="track_loss", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (row["base"], row["head"]) == (3.5, 3.5)  # each rank has a seed of its own


def test_a_rank_that_comes_too_late_to_be_timed_is_an_error():
    ranks = """if True:
        import json, os
        from stepwatch.script_host.launching import HOOK_VARIABLE, LauncherLink, Stepped
        hook, step = json.loads(os.environ[HOOK_VARIABLE]), Stepped(1, True, {}, 0, 0, 0, "cpu")
        first, late = (LauncherLink(hook["port"], hook["key"]) for _ in range(2))
        os.environ.update(RANK="0", WORLD_SIZE="2")
        (line := first.call_in(True)).send(step)
        line.recv()
        os.environ["RANK"] = "1"
        late.call_in(True)
        line.send(step)
        line.recv()
    """

    def host():
        launching._AWAITING_RANKS_S = 0.1
        launch = Launch(sys.executable, False, ("-c", ranks), {}, None)
        launching.LaunchedJob(its_end, launch).run()

    our_end, its_end = multiprocessing.Pipe()
    (process := multiprocessing.get_context("fork").Process(target=host)).start()
    its_end.close()
    assert isinstance(our_end.recv(), Stepped)  # the other rank may only serve
    our_end.send(Order())
    reply = our_end.recv()
    process.terminate()
    process.join()
    assert "rank 1 took its first step over 0.1 s after another" in reply.error
