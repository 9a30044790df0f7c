"""Adds up the operators that run while it is active."""

import collections
import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch.backends.patches import Patches
from stepwatch.backends.tf32 import convolutions_may_use_tf32
from stepwatch.counting import flops, syncs, traffic
from stepwatch.counting.memory import MemoryLedger
from stepwatch.counting.patching import run_uncompiled
from stepwatch.counting.records import Count, Kernel, Origin, Work
from stepwatch.counting.tensors import by_name, holds_wrappers, name_of, tensors_in

_DEVICE = torch.ops.prim.device.default
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
Locate = Callable[[], Hashable]


class WorkCounter(TorchDispatchMode):
    """Counts each operator under the place that `locate` gives for the running code."""

    supports_higher_order_operators = True

    def __init__(self, locate: Locate | None = None, memory: MemoryLedger | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._paused = False
        self._locate = locate or (lambda: None)
        self._memory = memory
        self._work: dict[Origin, Work] = collections.defaultdict(Work)
        self._kernels: collections.Counter[Kernel] = collections.Counter()
        self._without_formula: set[str] = set()
        self._unseen: set[str] = set()

    def count(self) -> Count:
        without_formula = tuple(sorted(self._without_formula | self._unseen))
        unseen = tuple(sorted(self._unseen))
        held = (self._memory.at_peak(), self._memory.allocated()) if self._memory else ((), ())
        return Count(dict(self._work), dict(self._kernels), without_formula, unseen, *held)

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def origin(self, operator: str) -> Origin:
        return Origin(self._locate(), operator)

    def add_sync(self, operator: str) -> None:
        self._work[self.origin(operator)] += Work(host_syncs=1)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is _DEVICE and type(args[0]) is FakeTensor:
            return args[0].fake_device  # most calls are this one
        kwargs = kwargs or {}
        if holds_wrappers(types):
            return NotImplemented
        if torch.is_inference_mode_enabled() and _is_composite(func):
            with self:  # autograd, which is off, would have taken `linear` apart into a matmul
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._run_unseen(func, args, kwargs)
        with torch._C.DisableTorchFunction():  # a mode has seen the call, and would slow its parts
            result = func(*args, **kwargs)
            if not self._paused and func.namespace != "prim":
                self._add(func, args, kwargs, result)
        return result

    def _run_unseen(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Runs one such as `flex_attention` or `cond`, whose inner operators no mode is shown."""
        result = operator(*args, **kwargs)
        self._unseen.add(operator.__name__)
        if self._memory:
            self._memory.note(tensors_in(result), self.origin(operator.__name__))
        return result

    def _add(self, operator: Any, args: Any, kwargs: Any, result: Any) -> None:
        name = name_of(operator)
        origin = self.origin("aten::item" if name == "aten::_local_scalar_dense" else name)
        named = by_name(operator, args, kwargs)
        if self._memory:
            if name != "aten::lift_fresh":  # whose input `torch.tensor` has just made
                self._memory.note_inputs(tensors_in(list(named.values())))
            self._memory.note(tensors_in(result), origin)
        if syncs.waits_for_device(operator, named, result):
            self._work[origin] += Work(host_syncs=1)
        if not traffic.launches_kernel(operator):
            return
        counted = flops.flops_of(operator, args, kwargs, result)
        if counted is None:
            self._without_formula.add(name)
        moved = traffic.bytes_moved(operator, named, result)
        sent = traffic.collective_bytes(operator, named, result)
        self._work[origin] += Work(counted or 0, moved, 1, 0, sent)
        if not sent:  # a collective runs beside the other kernels
            dtype = str(tensors_in(args)[0].dtype).removeprefix("torch.") if counted else ""
            if dtype == "float32" and "convolution" in name and convolutions_may_use_tf32():
                dtype = "tf32"
            self._kernels[Kernel(flops.least_flops(counted or 0, named), dtype, moved)] += 1


@contextlib.contextmanager
def counting_real_work(locate: Locate) -> Iterator[Callable[[], Count]]:
    """Gives a function that returns the count so far. Memory from before it began is left out."""
    memory = MemoryLedger(ignores_older=True)
    with Patches() as patches:
        if "torch._dynamo" in sys.modules:
            run_uncompiled(patches)
        counter = patches.enter_context(WorkCounter(locate, memory))
        yield lambda: dataclasses.replace(counter.count(), kept=memory.in_use())


@functools.cache
def _is_composite(operator: Any) -> bool:
    is_operator = isinstance(operator, torch._ops.OpOverload) and operator.namespace != "prim"
    return is_operator and torch._C._dispatch_has_kernel_for_dispatch_key(
        operator.name(), _COMPOSITE
    )
