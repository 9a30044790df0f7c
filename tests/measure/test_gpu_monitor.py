"""Throttling and other processes, on stand-ins. test_cuda.py reads a real card."""

import threading

import pytest

from stepwatch.backends.gpus import installed_gpus
from stepwatch.backends.nvml import GpuState
from stepwatch.measure.gpu_monitor import GpuMonitor, Polled
from stepwatch.results.machine import gpu_warnings
from tests.backends.cards import FIRST, SECOND

STATES = {
    ".": GpuState(1980, 60, False, False),
    "p": GpuState(1500, 70, False, True),
    "T": GpuState(900, 90, True, False),
    "?": GpuState(None, None, None, None),
}
# Head's first process finds the card hot, and takes four times as long.
HOT_ONCE = f"""
    import os, sys, time, types, lib
    card = types.SimpleNamespace(uuid={FIRST.removeprefix("GPU-")!r})
    def setup():
        global is_hot
        sys.modules["torch"] = types.SimpleNamespace(
            _C=types.SimpleNamespace(_cuda_hasPrimaryContext=lambda index: True),
            cuda=types.SimpleNamespace(
                is_initialized=lambda: True,
                device_count=lambda: 1,
                synchronize=lambda index: None,
                get_device_properties=lambda index: card,
            ),
        )
        is_hot = lib.IS_HEAD and not os.path.isdir(os.environ["CARDS"] + "/was hot")
        if is_hot:
            os.mkdir(os.environ["CARDS"] + "/was hot")
    def readings():
        return os.path.getsize(os.environ["CARDS"] + "/readings")

    def track_step():
        if is_hot:
            os.mkdir(os.environ["CARDS"] + "/hot")
        enough = readings() + 3
        while readings() < enough:
            time.sleep(0.01)
        if is_hot:
            os.rmdir(os.environ["CARDS"] + "/hot")
        return 4.0 if is_hot else 1.0
    track_step.unit = "seconds"
"""


@pytest.fixture
def monitor(cards):
    monitor = GpuMonitor(installed_gpus())
    monitor.note_use("step", [FIRST])
    return monitor


def admits(monitor, base, head, is_timed=True, card=FIRST):
    """Each letter is a reading. The card is throttled between the sides, where it does no harm."""
    polled = Polled({card: [(at, STATES[mark]) for at, mark in enumerate(f"{base}T{head}")]})
    spans = {"base": [(0, len(base) - 1)], "head": [(len(base) + 1, len(base) + len(head))]}
    return monitor.admit("step", polled, spans, is_timed)


@pytest.mark.parametrize(
    ("base", "head", "counts"),
    [
        ("....", "....", True),
        ("....", ".T..", False),
        ("TTTT", "....", False),
        ("TT..", "TTT.", True),
        ("." * 9, "T........", True),
        ("....", "pppp", True),
        ("", "TT", True),
        ("??", "??", True),
    ],
)
def test_a_pair_is_discarded_when_one_side_alone_was_throttled(monitor, base, head, counts):
    assert admits(monitor, base, head) == counts
    assert monitor.used()[0].discarded_pairs == (not counts)


def test_throttling_costs_no_pair_of_a_count_or_of_another_card(monitor):
    assert admits(monitor, "..", "TT", is_timed=False) and admits(monitor, "..", "TT", card=SECOND)


def test_code_that_overheats_the_card_every_time_is_still_judged(monitor):
    heads = ["TT", "TT", "..", "TT", "TT", "TT", "TT", "TT"]
    counted = [admits(monitor, "..", head) for head in heads]
    assert counted == [False, False, True, False, False, False, True, True]


def test_the_figures_are_those_of_the_samples(monitor):
    admits(monitor, "..pT", "..pT")
    (use,) = monitor.used()
    assert (use.clock_mhz, use.lowest_clock_mhz, use.highest_temperature_c) == (1500, 900, 90)
    assert (use.throttled_share, use.power_capped_share) == (0.25, 0.25)
    (warning,) = gpu_warnings([use])
    assert "NVIDIA H100 (GPU-aaaa1111) was throttled for 25% of the time, down to 900" in warning


def test_a_process_that_stays_between_pairs_is_someone_elses(cards, monitor):
    counts = []
    for processes in ([1], [2], [2], []):
        cards.set(processes=processes)
        monitor.look_for_others()
        counts.append(monitor.used()[0].other_processes)
    assert counts == [0, 0, 1, 1]


def test_a_benchmark_that_uses_no_card_is_not_polled(monitor):
    monitor.note_use("parse", [])
    before = threading.active_count()
    with monitor.polling("parse", Polled()):
        assert threading.active_count() <= before


def test_a_comparison_drops_the_throttled_pair_and_says_what_it_saw(cards, repo):
    cards.set(processes=[4242])
    repo.commit({"lib.py": "IS_HEAD = False", "benchmarks/s.py": HOT_ONCE})
    repo.write({"lib.py": "IS_HEAD = True"})
    done = repo.compare("HEAD", env=cards.variables, writable=cards.folder)
    row = done.rows["s.track_step"]
    assert (row["verdict"], row["interval"]) == ("unchanged", [1, 1])
    (gpu,) = done.report["machine"]["used_gpus"]
    assert (gpu["uuid"], gpu["discarded_pairs"], gpu["other_processes"]) == (FIRST, 1, 1)
    shown = " ".join(done.stdout.split())
    assert "1 other process used NVIDIA H100 (GPU-aaaa1111)" in shown
    assert "1 pair that it hit on one side only did not count" in shown
    assert "using NVIDIA H100 (GPU-aaaa1111) at 1,980 MHz" in shown
