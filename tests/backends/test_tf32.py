"""TF32 is the project's choice in timed calls, and off where numbers are compared."""

import pytest
import torch

from stepwatch import Generation, Inference
from stepwatch.backends import tf32
from tests.workloads.support import needs, ready

SEEN = []


@pytest.fixture(autouse=True)
def switches():
    with tf32.turned_off():
        yield


class Noting(torch.nn.Embedding):
    def __init__(self):
        super().__init__(256, 256)

    def make_cache(self):
        return []

    def forward(self, tokens, cache=None):
        SEEN.append((tf32.matmuls_may_use_tf32(), torch.backends.cudnn.allow_tf32))
        return super().forward(tokens)


class Infers(Inference):
    def make_model(self):
        return Noting()

    def make_inputs(self):
        return self.runtime.tokens([[1]])


class Generates(Generation):
    def make_model(self):
        return Noting()


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("kind", "settings", "exact", "timed", "is_kept"),
    [
        (Infers, {}, "output", "latency", True),
        (Infers, {"dtype": "bfloat16"}, "output", "latency", True),
        (Infers, {"tf32": False}, "output", "latency", False),
        (Generates, {}, "cache_error", "generation_time", True),
        (Generates, {"tf32": False}, "cache_error", "generation_time", False),
    ],
)
def test_timed_calls_keep_what_the_project_set(backend, kind, settings, exact, timed, is_kept):
    needs(backend)
    tf32.set_tf32(True)  # as on import, which happens only once
    workload = ready(kind, backend=backend, **settings)
    workload.sample({exact})
    assert SEEN[-1] == (False, False)
    workload.sample({timed})
    assert SEEN[-1] == (is_kept, is_kept)


def test_the_new_switches_come_back_too():
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    matmul.fp32_precision = conv.fp32_precision = "tf32"
    with tf32.turned_off():
        assert matmul.fp32_precision == conv.fp32_precision == "ieee"
    assert matmul.fp32_precision == conv.fp32_precision == "tf32"
