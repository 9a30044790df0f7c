"""A clock that counts work instead of time, so that tests of timings are exact."""

import contextlib

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch.backends import Absent, base, open_backend
from tests.lacking import lacking, no_device

_MATMULS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.linear)


class WorkClock(TorchDispatchMode):
    """A second passes for each multiply-add of a torch matmul, and for each `tick`."""

    now = 0.0

    def tick(self, seconds=1.0):
        self.now += seconds

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        if operator.overloadpacket in _MATMULS:
            left = arguments[operator.overloadpacket is torch.ops.aten.addmm]
            self.tick(result.numel() * left.size(-1))
        return result


@contextlib.contextmanager
def work_clock(monkeypatch):
    clock = WorkClock()
    with monkeypatch.context() as patch, clock:
        patch.setattr(base, "perf_counter", lambda: clock.now)
        yield clock


def ready(kind, *params, **settings):
    workload = kind(**({} if params else {"backend": "cpu"}) | settings)
    workload.setup(*params)
    workload.warm_up()
    return workload


def measured(kind, metric, **settings):
    return ready(kind, **settings).sample({metric})[metric]


def needs(name):
    """Skip the test where this backend is absent. The others need only a package."""
    try:
        return open_backend(name)
    except Absent as reason:
        (no_device if name in ("cuda", "mps") else lacking)(str(reason))
