"""Runs training code on fake tensors, which have shapes and no data."""

import collections
import contextlib
import copy
import dataclasses
import gc
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from stepwatch.backends.base import Backend
from stepwatch.backends.torch_backend import Cpu
from stepwatch.counting import autocast, fakes, kernels, ranks, values
from stepwatch.counting.backend import SimulatedCuda
from stepwatch.counting.counter import Locate, WorkCounter
from stepwatch.counting.devices import DeviceRenaming, rename_devices
from stepwatch.counting.host import HostTracking, move_to_device
from stepwatch.counting.memory import MemoryLedger
from stepwatch.counting.patching import patch, run_uncompiled
from stepwatch.counting.reading import ValueMode
from stepwatch.counting.records import Count, Origin

_MOST_LINES = 3  # named for one stand-in


class Simulator:
    """Build the model inside `running`, and give it to `count` for each step.

    torch is changed only inside those, so real work may run between them.
    """

    def __init__(
        self, as_cuda: bool = True, has_bfloat16: bool = True, world_size: int = 1
    ) -> None:
        self.backend: Backend = SimulatedCuda(has_bfloat16) if as_cuda else Cpu()
        self.locate: Locate | None = None
        self._as_cuda, self._grouped = as_cuda, world_size > 1
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self._reader = ValueMode(self._fake_mode)
        self._memory = MemoryLedger()
        self._after_backward: Callable[[], None] = lambda: None
        if self._grouped:
            ranks.join_group(world_size)

    def close(self) -> None:
        if self._grouped:
            self._grouped = False
            ranks.leave_group()

    def make_batch(self, make: Callable[[], Any]) -> Any:
        """`make` runs for real, so it may use a tokenizer or a data loader."""
        with contextlib.ExitStack() as stack:
            rename_devices(stack, DeviceRenaming())
            return make()

    def adopt(self, model: Any) -> None:
        """Inside `running`: make fake what is still real, and forget the weights' first values.

        Or a small model's choices would follow those values, and a large one's would not.
        """
        replaced: dict[Any, Any] = {}
        for module in model.modules():
            for table in (module._parameters, module._buffers):
                for name, real in table.items():
                    if type(real) in (torch.Tensor, torch.nn.Parameter) and not real.is_meta:
                        if real not in replaced:  # as from a file, or from another thread
                            replaced[real] = self._twin(real)
                        table[name] = replaced[real]
        for parameter in model.parameters():
            values.forget(parameter)
        for buffer in model.buffers():
            move_to_device(buffer)

    @contextlib.contextmanager
    def running(self) -> Iterator[WorkCounter]:
        counter = WorkCounter(self.locate, self._memory)
        with contextlib.ExitStack() as stack:
            run_uncompiled(stack)
            rename_devices(stack, self._placing(counter))
            fakes.pass_for_real(stack, self._reader, counter.add_sync)
            fakes.accept_in_foreach_kernels(stack)
            self._watch(stack, counter)
            if self._as_cuda:
                self._follow_cuda(stack)
            if self._grouped:
                ranks.distribute_fakes(stack, self._reader, counter.pausing)
            for mode in (self._fake_mode, self._reader, counter):
                stack.enter_context(mode)
            yield counter

    def count(
        self, step: Callable[[Any], object], batches: Any, model: Any, held: Callable[[], Any]
    ) -> Count:
        """One step. `held` gives the weights and the optimizer's state."""
        self._reader.assumed.clear()
        self._after_backward = lambda: self._memory.label(
            (parameter.grad for parameter in model.parameters()), "gradients"
        )
        with _without_collection(), self.running() as counter:
            self._memory.start_afresh()
            step(self._on_device(batches))
            self._memory.label(held(), "optimizer_state")
            self._memory.label([*model.parameters(), *model.buffers()], "weights")
        stand_ins = tuple(
            f"{assumption} ({', '.join(list(lines)[:_MOST_LINES])})"
            for assumption, lines in sorted(self._reader.assumed.items())
        )
        at_peak, allocated = self._memory.at_peak(), self._memory.allocated()
        return dataclasses.replace(
            counter.count(), at_peak=at_peak, allocated=allocated, stand_ins=stand_ins
        )

    def _placing(self, counter: WorkCounter) -> DeviceRenaming:
        return HostTracking(counter.add_sync) if self._as_cuda else DeviceRenaming()

    def _twin(self, real: torch.Tensor) -> Any:
        if not isinstance(real, torch.nn.Parameter):
            return self._on_device(real)
        return torch.nn.Parameter(torch.empty(real.shape, dtype=real.dtype), real.requires_grad)

    def _on_device(self, batch: Any) -> Any:
        if isinstance(batch, torch.Tensor):
            fake = self._reader.make_fake(batch)
            self._memory.note([fake], Origin(None, "the batch"))
            return fake.requires_grad_(batch.requires_grad)
        if isinstance(batch, collections.UserDict):  # a tokenizer's output
            batch = copy.copy(batch)
            batch.data = self._on_device(batch.data)
            return batch
        return tree_map_only((torch.Tensor, collections.UserDict), self._on_device, batch)

    def _follow_cuda(self, stack: contextlib.ExitStack) -> None:
        library = stack.enter_context(torch.library._scoped_library("aten", "IMPL"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is being replaced
            autocast.follow_cuda(library)
            kernels.follow_cuda(library)
        fakes.use_foreach_kernels(stack)

    def _watch(self, stack: contextlib.ExitStack, counter: WorkCounter) -> None:
        """For what no operator shows."""
        run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]
        resize = torch.UntypedStorage.resize_

        def backward(*args: Any, **kwargs: Any) -> Any:
            with self._placing(counter):  # a function mode is off inside the calls that it has seen
                result = run_backward(*args, **kwargs)
            self._after_backward()
            return result

        def resized(storage: torch.UntypedStorage, size_bytes: int) -> Any:
            resize(storage, size_bytes)  # which is how FSDP frees and restores gathered weights
            self._memory.note_storage(storage, counter.origin("resize_"))
            return storage

        patch(stack, torch.autograd, "_engine_run_backward", backward)
        patch(stack, torch.UntypedStorage, "resize_", resized)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """When the collector happens to run must not decide the peak."""
    collecting = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
