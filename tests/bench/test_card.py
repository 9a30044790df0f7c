"""What `stepwatch bench` adds on a CUDA card, with the CPU and a clock standing in for one."""

import io
from types import SimpleNamespace

import pytest

from stepwatch.backends.torch_backend import Cpu
from stepwatch.bench import card, report
from stepwatch.bench.run_file import BenchRun
from stepwatch.bench.table import measure
from tests.backends.cards import FIRST, SECOND
from tests.waiting import wait_until

RUNTIME = SimpleNamespace(device_uuid=lambda: FIRST, device_name=lambda: "NVIDIA H100")


def test_a_counter_that_moves_in_steps_still_gives_the_energy_of_a_short_call(cards, monkeypatch):
    now_ms = [0]

    def step():
        """It takes 30 ms at 500 W, and the counter moves every 100 ms."""
        now_ms[0] += 30
        cards.set(millijoules=now_ms[0] // 100 * 100 * 500, processes=[1])

    monkeypatch.setattr(card, "time", SimpleNamespace(monotonic=lambda: now_ms[0] / 1000))
    figures = card.card_figures(RUNTIME, step, "step", tokens=1000)
    assert figures["energy_per_step_j"] == pytest.approx(15, rel=0.05)
    assert figures["energy_per_token_j"] == pytest.approx(0.015, rel=0.05)
    assert not figures["caveats"], "the one process is this one"
    on_two = card.card_figures(RUNTIME, step, "step", tokens=2000, others=[SECOND])
    assert on_two["energy_per_token_j"] == pytest.approx(0.015, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("workload", "work"), [("train", "step"), ("generate", "generation")])
def test_a_row_has_the_card_and_says_what_it_lacks(cards, monkeypatch, workload, work):
    cards.set(millijoules=None, processes=[1, 2])
    monkeypatch.setattr(Cpu, "device_uuid", lambda self: FIRST)
    monkeypatch.setattr(Cpu, "peak_reserved_bytes", lambda self: 2**30)

    def once_polled(*arguments, count=card._joules_per_call):
        before = cards.readings()
        wait_until(lambda: cards.readings() > before)
        return count(*arguments)

    monkeypatch.setattr(card, "_joules_per_call", once_polled)
    monkeypatch.setattr(card, "_LEAD_IN_S", 0)
    monkeypatch.setattr(card, "_COUNTING_S", 0)
    (row,) = measure(workload, {"backend": ["cpu"], "iterations": 1}, print)
    assert row["device_uuid"] == FIRST and row[f"energy_per_{work}_j"] is None
    report.print_runs([BenchRun(workload=workload, rows=[row])], shown := io.StringIO())
    for words in ("reserved 1 GiB", "clock 1,980 MHz", "no energy counter", "1 other process used"):
        assert words in " ".join(shown.getvalue().split())
