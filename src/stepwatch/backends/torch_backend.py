"""torch on the CPU, on CUDA (or ROCm) and on MPS."""

import dataclasses
import gc
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from stepwatch.backends.allocations import TensorBytes
from stepwatch.backends.base import (
    Absent,
    Backend,
    DeviceFault,
    Laps,
    Note,
    Precision,
    Recipe,
    T,
    Trainer,
    Unknown,
    processor_name,
)
from stepwatch.backends.names import parse_dtype
from stepwatch.backends.patches import Patches
from stepwatch.backends.tf32 import card_has_tf32, matmuls_may_use_tf32, set_tf32, turned_off
from stepwatch.backends.torch_attributes import tensors_kept_by
from stepwatch.backends.torch_trainer import TorchTrainer

_CASTS = {"float64": "double", "float32": "float", "bfloat16": "bfloat16", "float16": "half"}


class Torch(Backend):
    def check(self) -> None:
        ones = torch.ones(2, 2, device=self.name)
        if (ones @ ones).sum().item() != 8:
            raise RuntimeError("a matmul gave a wrong result")

    def device_name(self) -> str:
        return processor_name()

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        if (dtype := parse_dtype(dtype)) == "auto":
            dtype = "float32"
        autocast = autocast and dtype != "float32"
        if tf32 is not None:
            set_tf32(False)
        return Precision(dtype, autocast, loss_scaler=autocast and dtype == "float16")

    def without_tf32(self) -> AbstractContextManager[object]:
        return turned_off()

    def _watch_linear_layers(self, model: Any, patches: Patches, note: Note) -> None:
        for layer in model.modules():
            has_matrix = getattr(getattr(layer, "weight", None), "ndim", 0) >= 2
            if has_matrix and not isinstance(layer, torch.nn.Embedding):
                hook = layer.register_forward_hook(lambda own, _, output: note(own.weight, output))
                patches.enter_context(hook)

    def _seed_library(self, seed: int) -> None:
        torch.manual_seed(seed)

    def threads(self, count: int | None = None) -> int:
        if count and count != torch.get_num_threads():
            torch.set_num_threads(count)
        return torch.get_num_threads()

    def tokens(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self.name)

    def to_device(self, batch: Any) -> Any:
        if hasattr(batch, "to"):  # a tensor, or a tokenizer's output
            return batch.to(self.name)
        return tree_map_only(torch.Tensor, lambda tensor: tensor.to(self.name), batch)

    def place(self, model: Any, dtype: str) -> Any:
        wanted = getattr(torch, dtype)
        # A model that was built in this dtype may keep some buffers in float32 on purpose.
        if any(parameter.dtype == wanted for parameter in model.parameters()):
            return model.to(self.name)
        # `to` would also cast a complex buffer, such as a rotary embedding's, to its real part.
        return getattr(model, _CASTS[dtype])().to(self.name)

    def weights(self, model: Any) -> list[Any]:
        return [*model.parameters(), *model.buffers()]

    def load_weights(self, model: Any, weights: Mapping[str, Any]) -> None:
        model.load_state_dict(weights)

    def inference(self) -> AbstractContextManager[object]:
        return torch.inference_mode()

    def next_token(self, logits: Any, temperature: float, top_k: int) -> Any:
        last = logits[:, -1].float()
        if temperature == 0:
            return last.argmax(-1, keepdim=True)
        best, tokens = last.topk(min(top_k or last.size(-1), last.size(-1)))
        # Gumbel noise rather than `multinomial`, whose check for NaN is fatal on CUDA.
        noise = torch.empty_like(best).exponential_().log()
        return tokens.gather(-1, (best / temperature - noise).argmax(-1, keepdim=True))

    def parameter_count(self, model: Any) -> int:
        return sum(parameter.numel() for parameter in model.parameters())

    def cross_entropy(self, logits: Any, targets: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits.flatten(0, -2).float(), targets.flatten())

    def adamw(self, model: Any, learning_rate: float, epsilon: float) -> torch.optim.AdamW:
        return torch.optim.AdamW(
            model.parameters(),
            lr=learning_rate,
            betas=(0.9, 0.95),
            eps=epsilon,
            weight_decay=0.1,
            fused=self.name == "cuda" or None,
        )

    def trainer(self, model: Any, precision: Precision, recipe: Recipe) -> Trainer:
        placed = self.place(model, precision.weights_dtype)
        return TorchTrainer(placed, self.name, precision, recipe)

    def _square_matrix(self, size: int, dtype: str) -> torch.Tensor:
        # A generator of its own leaves the workload's random numbers as they were.
        matrix = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
        return matrix.to(self.name, getattr(torch, dtype))


class Cpu(Torch):
    name = "cpu"

    def wait(self, *outputs: Any) -> None:
        """Operations on the CPU return when they are done."""

    def release(self) -> None:
        """The CPU allocator keeps no cache."""

    def peak_memory_bytes(self, run: Callable[[], object], held: Sequence[Any]) -> int | Unknown:
        """Tensor bytes, from the allocator's own events: exact, unlike the resident size."""
        # A DTensor has only its own part here.
        local = [
            getattr(tensor, "_local_tensor", tensor) for tensor in filter(torch.is_tensor, held)
        ]
        storages = dict(map(_extent, local))
        kept = [(weakref.ref(tensor), _extent(tensor)) for tensor in tensors_kept_by(held)]
        self._held_bytes, self._tensors = 0, TensorBytes(torch)
        growth = self.later_peak_bytes(run)
        # One that has been replaced since is among the events.
        storages |= dict(extent for tensor, extent in kept if tensor() is not None)
        self._held_bytes, self._tensors = sum(storages.values()), TensorBytes(torch)
        return growth if isinstance(growth, Unknown) else self._held_bytes + growth

    def later_peak_bytes(self, run: Callable[[], object]) -> int | Unknown:
        # Looking for the held tensors again could take seconds. What calls keep adds up instead.
        self._tensors.start()
        try:
            run()
        finally:
            self._tensors.stop()
        if not self._tensors.peak:
            return Unknown("torch's profiler reported no allocation")
        return self._held_bytes + self._tensors.peak


def _extent(tensor: Any) -> tuple[int, int]:
    return tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()


class Cuda(Torch):
    name = "cuda"

    def check(self) -> None:
        if not torch.cuda.is_available():
            built = torch.backends.cuda.is_built()  # type: ignore[no-untyped-call]
            problem = "sees no GPU" if built else "was built without CUDA"
            raise Absent(f"torch {torch.__version__} {problem}")
        try:
            super().check()
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            raise DeviceFault(
                f"a first operation on cuda failed: {cause}. Look for other processes on the GPU "
                "with nvidia-smi, or set CUDA_VISIBLE_DEVICES to nothing to do without it."
            ) from error

    def device_name(self) -> str:
        return torch.cuda.get_device_name()

    def versions(self) -> dict[str, str]:
        toolkits = {"cuda": torch.version.cuda, "rocm": torch.version.hip}
        return super().versions() | {name: found for name, found in toolkits.items() if found}

    def memory_bytes(self) -> int:
        return torch.cuda.mem_get_info()[1]

    def device_uuid(self) -> str:
        return f"GPU-{torch.cuda.get_device_properties(torch.cuda.current_device()).uuid}"

    def peak_reserved_bytes(self) -> int:
        return torch.cuda.max_memory_reserved()

    def repeatably(self, run: Callable[[], T]) -> T:
        # Fused attention's backward pass adds in any order, and a mere warning leaves it so.
        enabled = torch.are_deterministic_algorithms_enabled()
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True)
        try:
            return run()
        except RuntimeError as error:
            if "deterministic" not in str(error):
                raise
        finally:
            torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        return run()  # an operator has no such kernel, so more pairs must average its noise out

    def wait(self, *outputs: Any) -> None:
        torch.cuda.synchronize()

    def allocated_bytes(self) -> int:
        return torch.cuda.memory_allocated()

    def laps(self) -> Laps:
        return _EventLaps(self)

    def release(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()

    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if (dtype := parse_dtype(dtype)) == "auto":
            dtype = "bfloat16" if has_bfloat16 else "float16"
        if dtype == "bfloat16" and not has_bfloat16:
            raise Absent(f"{self.device_name()} has no bfloat16 units; use float16")
        plain = super().precision(dtype, autocast, tf32)
        if tf32:
            set_tf32(card_has_tf32())
        return dataclasses.replace(plain, tf32=matmuls_may_use_tf32() and card_has_tf32())

    def peak_memory_bytes(self, run: Callable[[], object], held: Sequence[Any]) -> int:
        self.wait()
        torch.cuda.reset_peak_memory_stats()
        run()
        self.wait()
        # A tensor counts as allocated with all of its block, whose size depends on which were free.
        # cudaMallocAsync has no blocks of torch's, and counts no requests.
        requested: int = torch.cuda.memory_stats().get("requested_bytes.all.peak", 0)
        return requested + _graph_pool_bytes() if requested else torch.cuda.max_memory_allocated()


def _graph_pool_bytes() -> int:
    """What CUDA graphs keep for their replays, which pass the allocator by and so raise no peak."""
    card = torch.cuda.current_device()
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()  # type: ignore[no-untyped-call]
        if segment["device"] == card and any(segment["segment_pool_id"])
    )


class Mps(Torch):
    name = "mps"
    waits_between_parts = True

    def check(self) -> None:
        if not torch.backends.mps.is_available():
            raise Absent(f"torch {torch.__version__} sees no Metal device")
        try:
            super().check()
        except RuntimeError as error:
            name = getattr(torch.backends.mps, "get_name", processor_name)()  # since 2.9
            if "virtual" in name.lower():  # as on GitHub's hosted Macs
                raise Absent(f"this virtual machine's GPU does not work: {error}") from error
            raise DeviceFault(f"a first operation on mps failed: {error}") from error

    def allocated_bytes(self) -> int:
        return torch.mps.current_allocated_memory()

    def wait(self, *outputs: Any) -> None:
        torch.mps.synchronize()

    def release(self) -> None:
        gc.collect()
        torch.mps.empty_cache()

    def peak_memory_bytes(self, run: Callable[[], object], held: Sequence[Any]) -> int | Unknown:
        # `driver_allocated_memory` is no substitute: it is the size of the pool, not its use.
        unknown = Unknown(f"torch {torch.__version__} keeps no peak for mps; 2.13 does")
        self.wait()
        try:
            torch.accelerator.reset_peak_memory_stats()
        except (AttributeError, RuntimeError):
            return unknown
        run()
        self.wait()
        return torch.accelerator.max_memory_allocated() or unknown


class _EventLaps(Laps):
    """Marks the parts in the GPU's own queue, since waiting between them would slow the whole."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._marks: list[tuple[str, Any]] = []
        self.lap("start")

    def lap(self, part: str, *outputs: Any) -> None:
        event: Any = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
        event.record()
        self._marks.append((part, event))

    def stop(self, *outputs: Any) -> float:
        total_s = super().stop()
        for (_, before), (part, after) in itertools.pairwise(self._marks):
            self._add(part, before.elapsed_time(after) / 1000)
        return total_s
