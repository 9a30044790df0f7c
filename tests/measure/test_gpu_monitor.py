"""Throttling and other processes, on stand-ins. test_cuda.py reads a real card."""

import os
import sys
import threading

import pytest

from stepwatch.backends.gpus import installed_gpus
from stepwatch.backends.nvml import GpuState
from stepwatch.measure.gpu_monitor import GpuMonitor, Polled
from stepwatch.results.machine import gpu_warnings
from tests.backends.cards import FIRST, SECOND
from tests.waiting import wait_until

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


def sample_while(cards, monitor, *lists):
    """Whether a pair counts and whether it is doubted, with these processes on the card in turn."""
    polled = Polled()
    cards.set(processes=lists[0])
    with monitor.polling("step", polled):
        for processes in lists:
            cards.set(processes=processes)
            enough = cards.readings() + 2
            wait_until(lambda enough=enough: cards.readings() >= enough)
    return monitor.admit("step", polled, {}, is_timed=True), bool(monitor.doubt("step", polled))


def test_a_visitor_costs_the_pair_and_a_lodger_the_pass(cards, monitor):
    ours, other = os.getpid(), 1
    assert sample_while(cards, monitor, [], [ours]) == (True, False)
    assert not sample_while(cards, monitor, [ours], [ours, other], [ours])[0]
    assert sample_while(cards, monitor, [ours, other]) == (True, True)
    assert monitor.used()[0].other_processes == 1


def test_where_nvml_gives_the_hosts_ids_a_visitor_shows_in_their_number(cards, monitor):
    a, b, restarted, visitor = range(2**23, 2**23 + 4)
    assert sample_while(cards, monitor, [a], [a, b], [a], [a, restarted]) == (True, False)
    assert not sample_while(cards, monitor, [a, b], [a, b, visitor], [a, b])[0]


def test_without_nvml_the_report_says_so_and_nvidia_smi_gives_the_free_memory(cards, monkeypatch):
    monkeypatch.delitem(sys.modules, "pynvml")  # NVIDIA's own knows no such card
    (cards.folder / "free").write_text(f"{FIRST}, 80000\n{SECOND}, [N/A]\n")
    monitor = GpuMonitor(installed_gpus())
    monitor.note_use("step", [FIRST])
    assert "would have gone unnoticed" in next(gpu_warnings(monitor.used()))
    (cards.folder / "free").write_text(f"{FIRST}, 30000\n")
    assert monitor.have_room(for_twin=False) and not monitor.have_room(for_twin=True)


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in reads /proc")
def test_a_model_that_would_be_offloaded_beside_its_twin_gets_the_card_alone(cards, repo):
    suite = """
        import functools, os, pathlib, time, pynvml
        @functools.cache
        def share_on_card(wanted):  # as device_map="auto" plans it
            taken = min(wanted, int(0.9 * pynvml.nvmlDeviceGetMemoryInfo(None).free / 2**30))
            pathlib.Path(os.environ["CARDS"], f"holds {os.getpid()} {taken}").touch()
            time.sleep(0.4)
            return taken / wanted
        class Loaded:
            params = [20, 50]
            def setup(self, size): share_on_card(size)
            def track_share(self, size): return share_on_card(size)
        def track_lazily(): return share_on_card(50)
    """
    repo.commit({"benchmarks/s.py": suite})
    variables = cards.variables | {"ASV_PYTHONPATH": cards.variables["PYTHONPATH"]}
    rows = repo.compare("HEAD", env=variables, writable=cards.folder).rows
    assert {(row["base"], row["head"]) for row in rows.values()} == {(1, 1)}
    apart = {name for name, row in rows.items() if "not fit on the GPU" in (row["reason"] or "")}
    assert apart == {"s.Loaded.track_share(50)", "s.track_lazily"}


def test_a_benchmark_that_uses_no_card_is_not_polled(monitor):
    monitor.note_use("parse", [])
    before = threading.active_count()
    with monitor.polling("parse", Polled()):
        assert threading.active_count() <= before


def test_a_comparison_drops_the_throttled_pair_and_says_what_it_saw(cards, repo):
    repo.commit({"lib.py": "IS_HEAD = False", "benchmarks/s.py": HOT_ONCE})
    repo.write({"lib.py": "IS_HEAD = True"})
    done = repo.compare("HEAD", env=cards.variables, writable=cards.folder)
    row = done.rows["s.track_step"]
    assert (row["verdict"], row["interval"]) == ("unchanged", [1, 1])
    (gpu,) = done.report["machine"]["used_gpus"]
    assert (gpu["uuid"], gpu["discarded_pairs"], gpu["other_processes"]) == (FIRST, 1, 0)
    shown = " ".join(done.stdout.split())
    assert "1 pair on NVIDIA H100 (GPU-aaaa1111) did not count" in shown
    assert "using NVIDIA H100 (GPU-aaaa1111) at 1,980 MHz" in shown

    cards.set(processes=[4242])
    done = repo.compare("HEAD", env=cards.variables, writable=cards.folder)
    assert (done.returncode, done.verdicts) == (2, {"s.track_step": "inconclusive"})
    assert "another process was on its GPU" in done.rows["s.track_step"]["reason"]
    assert "1 other process used NVIDIA H100 (GPU-aaaa1111)" in " ".join(done.stdout.split())
