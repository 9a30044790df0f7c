import os
import subprocess
import sys
import threading

import pytest

from stepwatch.bench.table import measure
from stepwatch.config.project import load_config
from stepwatch.environments import device_lock
from stepwatch.errors import UserError
from stepwatch.git import Repository
from stepwatch.measure.session import SessionOptions, open_session
from stepwatch.progress import Progress
from tests.backends.cards import FIRST, SECOND


class Waited(Exception):
    pass


def refuse(text):
    raise Waited(text)


class Impatient(Progress):
    say = staticmethod(refuse)


def test_a_command_locks_its_gpus_and_a_runners_job_the_cpu_too(cards, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    second = {"CUDA_VISIBLE_DEVICES": "1"}
    assert device_lock.accelerators([], {}) == {FIRST, SECOND}
    assert device_lock.accelerators(["cpu", "mlx"], {}) == set()
    assert device_lock.job_devices(["cuda"], second) == {SECOND}
    assert device_lock.job_devices([], second) == {SECOND, "cpu"}
    cards.install()
    monkeypatch.setattr(device_lock, "_ROCM_DRIVER", cards.folder)
    assert device_lock.accelerators([], second) == {"rocm-1"}
    monkeypatch.setattr(sys, "platform", "darwin")
    assert device_lock.accelerators(["mps"], {}) == device_lock.job_devices(["mlx"], {}) == {"cpu"}


def test_a_second_holder_waits_until_the_first_is_done():
    said, entered = threading.Event(), threading.Event()

    def second():
        with device_lock.holding({FIRST}, lambda text: said.set()):
            entered.set()

    with device_lock.holding({FIRST}, refuse):
        threading.Thread(target=second).start()
        assert said.wait(30) and not entered.wait(0.3)
    assert entered.wait(30)


def test_a_command_that_the_holder_starts_does_not_wait_for_it():
    code = f"from stepwatch.environments.device_lock import *\nwith holding({{{FIRST!r}}}, exit): 0"
    with device_lock.holding({FIRST}, refuse):
        assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert device_lock.HELD not in os.environ


def test_a_session_waits_only_for_the_card_that_its_benchmarks_see(cards, repo):
    def open_on(**variables):
        repo.configure(matrix={"env_nobuild": {key: [text] for key, text in variables.items()}})
        options = SessionOptions(launch_method="spawn")
        with open_session(load_config(repo.path), Repository(repo.path), options, Impatient()):
            pass

    repo.commit()
    with device_lock.holding({SECOND}, refuse):
        open_on(CUDA_VISIBLE_DEVICES="0")
        open_on(STEPWATCH_BACKENDS="cpu")
        with pytest.raises(Waited, match=SECOND):
            open_on(CUDA_VISIBLE_DEVICES="1")


@pytest.mark.parametrize("backend", [[], ["cpu,cuda"], ["all"]])
def test_bench_waits_before_it_starts_the_card(cards, backend):
    with device_lock.holding({FIRST, "cpu"}, refuse), pytest.raises(Waited, match="Waiting"):
        measure("train", {"backend": backend}, refuse)


def test_a_folder_that_cannot_hold_locks_is_named(monkeypatch):
    monkeypatch.setenv("STEPWATCH_LOCK_DIR", os.devnull)
    with pytest.raises(UserError, match="STEPWATCH_LOCK_DIR"), device_lock.holding({FIRST}, refuse):
        pass
