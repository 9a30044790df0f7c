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

from stepwatch.backends.base import Backend, Precision, Trainer
from stepwatch.backends.names import parse_dtype
from stepwatch.backends.patches import Patches
from stepwatch.backends.tf32 import matmuls_may_use_tf32
from stepwatch.backends.torch_backend import Cpu
from stepwatch.counting import autocast, fakes, kernels, ranks, values
from stepwatch.counting.counter import Locate, WorkCounter
from stepwatch.counting.devices import DeviceRenaming, rename_devices
from stepwatch.counting.host import HostTracking, move_to_device
from stepwatch.counting.memory import MemoryLedger
from stepwatch.counting.patching import run_uncompiled
from stepwatch.counting.reading import ValueMode
from stepwatch.counting.records import Count, Origin

_MOST_LINES = 3  # named for one stand-in


class SimulatedCuda(Cpu):
    """The CPU under CUDA's name, so that a workload makes the choices that it would make there."""

    name = "cuda"

    def __init__(self, has_bfloat16: bool) -> None:
        self._auto = "bfloat16" if has_bfloat16 else "float16"

    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        dtype = self._auto if parse_dtype(dtype) == "auto" else dtype
        plain = super().precision(dtype, autocast, tf32)
        return dataclasses.replace(plain, tf32=matmuls_may_use_tf32() if tf32 is None else tf32)


class Simulator:
    """Counts steps on fake tensors. Build the model inside `running`, and then count it.

    torch is changed only inside those, so real work may run between them.
    """

    def __init__(self, as_cuda: bool, has_bfloat16: bool, world_size: int) -> None:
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
            torch.distributed.destroy_process_group()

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
                            replaced[real] = self._fake_copy(real)
                        table[name] = replaced[real]
        for parameter in model.parameters():
            values.forget(parameter)
        for buffer in model.buffers():
            move_to_device(buffer)

    @contextlib.contextmanager
    def running(self) -> Iterator[WorkCounter]:
        counter = WorkCounter(self.locate, self._memory)
        with Patches() as patches:
            run_uncompiled(patches)
            rename_devices(patches, self._placing(counter))
            fakes.patch_fake_tensors(patches, self._reader, counter.add_sync)
            self._watch(patches, counter)
            if self._as_cuda:
                self._follow_cuda(patches)
            if self._grouped:
                ranks.distribute_fakes(patches, self._reader, counter.pausing)
            for mode in (self._fake_mode, self._reader, counter):
                patches.enter_context(mode)
            yield counter

    def count_second_step(
        self, step: Callable[[Any], object], make_batches: Callable[[], Any], trainer: Trainer
    ) -> Count:
        """Takes two steps and counts the second, since the first makes the optimizer's state."""
        model = trainer.model
        self._after_backward = lambda: self._memory.label(
            (parameter.grad for parameter in model.parameters()), "gradients"
        )
        with _without_collection():
            for is_counted in (False, True):
                with Patches() as patches:  # on real tensors, for a tokenizer or a data loader
                    rename_devices(patches, DeviceRenaming())
                    batches = make_batches()
                if is_counted:
                    gc.collect()
                self._reader.assumed.clear()
                with self.running() as counter:
                    self._memory.start_afresh()
                    step(self._on_device(batches))
                    self._memory.label(trainer.held(), "optimizer_state")
                    self._memory.label([*model.parameters(), *model.buffers()], "weights")
        stand_ins = tuple(
            f"{assumption} ({', '.join(list(lines)[:_MOST_LINES])})"
            for assumption, lines in sorted(self._reader.assumed.items())
        )
        return dataclasses.replace(counter.count(), stand_ins=stand_ins)

    def _placing(self, counter: WorkCounter) -> DeviceRenaming:
        return HostTracking(counter.add_sync) if self._as_cuda else DeviceRenaming()

    def _fake_copy(self, real: torch.Tensor) -> Any:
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

    def _follow_cuda(self, patches: Patches) -> None:
        library = patches.enter_context(torch.library._scoped_library("aten", "IMPL"))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is being replaced
            autocast.follow_cuda(library)
            kernels.follow_cuda(library)
        fakes.use_foreach_kernels(patches)

    def _watch(self, patches: Patches, counter: WorkCounter) -> None:
        """Hooks what no operator shows."""

        def backward(run_backward: Any, *args: Any, **kwargs: Any) -> Any:
            with self._placing(counter):  # a function mode is off inside the calls that it has seen
                result = run_backward(*args, **kwargs)
            self._after_backward()
            return result

        def resized(resize: Any, storage: torch.UntypedStorage, size_bytes: int) -> Any:
            resize(storage, size_bytes)  # which is how FSDP frees and restores gathered weights
            self._memory.note_storage(storage, counter.origin("resize_"))
            return storage

        patches.wrap(torch.autograd, "_engine_run_backward", backward)
        patches.wrap(torch.UntypedStorage, "resize_", resized)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Stops the garbage collector, whose timing must not decide the peak."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
