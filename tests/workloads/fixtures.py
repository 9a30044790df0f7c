import gc

import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread_and_no_selection(monkeypatch):
    """A runner's own choice of cells must not reach the tests, nor its cores change a sum."""
    monkeypatch.delenv("STEPWATCH_PRESET", raising=False)
    monkeypatch.delenv("STEPWATCH_BACKENDS", raising=False)
    torch.set_num_threads(1)
    gc.freeze()  # workloads collect garbage, and a pass over torch's objects takes half a second
    yield
    gc.unfreeze()
