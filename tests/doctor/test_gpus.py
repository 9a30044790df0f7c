import sys

import pytest

from stepwatch import backends
from stepwatch.backends.base import DeviceFault
from stepwatch.doctor import devices
from stepwatch.doctor.gpus import check_gpus
from stepwatch.environments.interpreter import project_interpreter
from tests.backends.cards import FIRST

ONE = {"CUDA_VISIBLE_DEVICES": "0"}


def warnings(variables):
    return [check.text for check in check_gpus(variables) if check.level == "warning"]


def test_a_healthy_card_is_shown_with_its_state(cards):
    (check,) = check_gpus(ONE)
    assert check.text == f"NVIDIA H100 ({FIRST}): driver 580.1, 1,980 MHz, 60 °C"
    assert check.level == "fine"


def test_what_could_disturb_a_timing_is_a_warning(cards, monkeypatch):
    assert "locks them all" in warnings({})[0]
    cards.set(reasons=0x8, processes=[7, 12])
    throttled, shared = warnings(ONE)
    assert "is throttled" in throttled and "other processes: 7, 12" in shared
    monkeypatch.delitem(sys.modules, "pynvml")  # NVIDIA's own knows no such card
    assert "NVML cannot read this card" in warnings(ONE)[0]


@pytest.mark.parametrize(("selected", "level"), [("", "fault"), ("cpu", "absent")])
def test_a_card_that_fails_is_a_fault_wherever_it_would_be_chosen(monkeypatch, selected, level):
    def fail(name):
        raise DeviceFault("a first operation on cuda failed")

    monkeypatch.setenv("STEPWATCH_BACKENDS", selected)
    monkeypatch.setattr(backends, "open_backend", fail)
    monkeypatch.setattr(devices, "probe_apart", lambda *_: backends.probe_backends(("cuda",)))
    assert next(devices.check_devices(project_interpreter(None))).level == level
