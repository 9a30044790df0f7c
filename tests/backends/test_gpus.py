import sys

import pytest

from stepwatch.backends.gpus import visible_gpus
from stepwatch.backends.nvml import GpuState, open_sensors
from tests.backends.cards import FIRST, SECOND


def visible(listed, **variables):
    return [gpu.uuid for gpu in visible_gpus({"CUDA_VISIBLE_DEVICES": listed} | variables)]


def test_a_card_has_one_name_however_it_is_asked_for(cards):
    assert [gpu.uuid for gpu in visible_gpus({})] == [FIRST, SECOND]
    assert visible("1") == visible("GPU-bb") == visible(f"{SECOND},-1,0") == [SECOND]
    assert visible("1, 0") == [SECOND, FIRST]
    assert visible("") == visible("2") == visible("none") == []
    assert visible("MIG-cc") == ["MIG-cc"]


def test_an_index_among_unlike_cards_could_be_any_unless_the_order_is_fixed(cards):
    cards.install("Tesla T4", "NVIDIA H100")
    assert visible("0") == [FIRST, SECOND]
    assert visible("0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == [FIRST]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"reasons": 0x1}, GpuState(1980, 60, False, False)),
        ({"reasons": 0x4}, GpuState(1980, 60, False, True)),
        ({"reasons": 0x40}, GpuState(1980, 60, True, False)),
        ({"reasons": None, "old_reasons": 0x80}, GpuState(1980, 60, True, False)),
        ({"reasons": None, "clock": None}, GpuState(None, 60, None, None)),
    ],
)
def test_idling_and_the_power_cap_are_no_throttling_and_unknown_stays_unknown(
    cards, state, expected
):
    cards.set(**state)
    assert open_sensors(FIRST).state() == expected


def test_sensors_that_cannot_be_had_say_why(cards, monkeypatch):
    assert "Not Found" in open_sensors("MIG-cc").reason
    monkeypatch.delitem(sys.modules, "pynvml")
    assert "NVML cannot read this card" in open_sensors(FIRST).reason
