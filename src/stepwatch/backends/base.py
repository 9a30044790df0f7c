"""What a workload needs from a device and its library."""

import collections
import contextlib
import math
import platform
import random
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, TypeVar

from stepwatch.backends import arrays
from stepwatch.backends.cards import listed_peak_flops_per_s
from stepwatch.backends.patches import Patches
from stepwatch.errors import UserError

T = TypeVar("T")
Check = Callable[[list[Any]], object]  # sees the gradients before the update
Note = Callable[[Any, Any], None]


class Absent(NotImplementedError):
    """This machine cannot run that. asv reads a NotImplementedError in `setup` as a skip."""


class DeviceFault(UserError):
    """A GPU is there and does not work. Passing over it would compare a CPU with a GPU."""


@dataclass(frozen=True)
class Unknown:
    """A figure that cannot be had, with the reason. It is never 0 or a guess."""

    reason: str


@dataclass(frozen=True)
class Precision:
    dtype: str
    autocast: bool = False  # float32 weights, with the forward pass in `dtype`
    loss_scaler: bool = False
    tf32: bool = False

    @property
    def weights_dtype(self) -> str:
        return "float32" if self.autocast else self.dtype


@dataclass(frozen=True)
class Peak:
    flops_per_s: float
    measured: bool  # a matmul ceiling, because the device is not listed


@dataclass(frozen=True)
class Recipe:
    """How to train a model, whichever library it is written in."""

    loss: Callable[[Any, Any], Any]  # (model, batch)
    make_optimizer: Callable[[Any], Any] | None  # None: forward and backward alone
    clip_norm: float | None = None
    compile: bool | str = False  # or one of torch.compile's modes
    run_step: Callable[[Any, Any, Any], Any] | None = None  # the user's own, in place of ours
    parallelize: Callable[[Any], Any] | None = None

    def own_step(self, model: Any, optimizer: Any, batches: Sequence[Any]) -> Any:
        assert self.run_step
        loss = self.run_step(model, optimizer, list(batches) if len(batches) > 1 else batches[0])
        if not hasattr(loss, "__float__") or math.prod(getattr(loss, "shape", ())) != 1:
            raise UserError(
                f"run_training_step must return the loss as one number, not {loss!r:.60}."
            )
        return loss


def optimizers_in(made: Any) -> list[Any]:
    """The optimizers that `make_optimizer` returned: one, or a list, tuple or dict of them."""
    if isinstance(made, Mapping):
        return list(made.values())
    return list(made) if isinstance(made, list | tuple) else [] if made is None else [made]


class Laps:
    """Times a piece of work and its parts. The clock is read only once the device is idle."""

    def __init__(self, backend: "Backend") -> None:
        self.backend = backend
        self.parts_s: dict[str, float] = {}
        backend.wait()
        self._start = self._last = perf_counter()

    def lap(self, part: str, *outputs: Any) -> None:
        self.backend.wait(*outputs)
        now = perf_counter()
        self._add(part, now - self._last)
        self._last = now

    def stop(self, *outputs: Any) -> float:
        """The seconds since the start. `parts_s` is complete from here on."""
        self.backend.wait(*outputs)
        return perf_counter() - self._start

    def _add(self, part: str, seconds: float) -> None:
        self.parts_s[part] = self.parts_s.get(part, 0.0) + seconds


class WholeLap(Laps):
    """Times the whole with one wait at its end, and no parts."""

    _outputs: tuple[Any, ...] = ()

    def lap(self, part: str, *outputs: Any) -> None:
        self._outputs = outputs  # the last part needs whatever the earlier ones compute

    def stop(self, *outputs: Any) -> float:
        last, self._outputs = self._outputs, ()
        return super().stop(*last, *outputs)


class Trainer(ABC):
    """A model on its device, with its optimizer."""

    model: Any

    @abstractmethod
    def step(self, batches: Sequence[Any], laps: Laps, check: Check | None = None) -> Any:
        """One update from these micro-batches. Returns their mean loss, still on the device."""

    @abstractmethod
    def gradients(self, batch: Any) -> dict[str, list[float]]:
        """Each parameter's flat, unscaled gradient. The model is left as it was."""

    @abstractmethod
    def evaluate(self, batch: Any) -> Any:
        """The loss, in the training precision. The model is left as it was."""

    @abstractmethod
    def held(self) -> list[Any]:
        """The arrays that live from one step to the next."""


class Backend(ABC):
    name: str
    waits_between_parts = False  # its `laps` then keep the host from working ahead
    has_exact_peak = True  # from one run, which may be timed meanwhile

    @abstractmethod
    def check(self) -> None:
        """Run a real operation: a device can call itself available and then fail to allocate."""

    @abstractmethod
    def device_name(self) -> str: ...

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    @abstractmethod
    def wait(self, *outputs: Any) -> None:
        """Return when `outputs`, and all work queued so far, have been computed."""

    @abstractmethod
    def peak_memory_bytes(self, run: Callable[[], object], held: Sequence[Any]) -> int | Unknown:
        """The most memory in use during `run`, counting the arrays `held`, or their owners."""

    def later_peak_bytes(self, run: Callable[[], object]) -> int | Unknown:
        """The peak of one more run, counting what `peak_memory_bytes` was last told is held."""
        return self.peak_memory_bytes(run, ())

    @abstractmethod
    def precision(self, dtype: str, autocast: bool, tf32: bool | None = False) -> Precision:
        """Reads `dtype` and puts the policy in force. Raises `Absent` for an unsupported dtype.

        A `tf32` of None leaves that as the measured code has set it.
        """

    @abstractmethod
    def _watch_linear_layers(self, model: Any, patches: Patches, note: Note) -> None:
        """Calls `note(weight, output)` after each call of such a layer, until `patches` closes."""

    @abstractmethod
    def _seed_library(self, seed: int) -> None: ...

    def seed(self, seed: int) -> None:
        """Also seeds Python and numpy, from which batches and augmentations often draw."""
        random.seed(seed)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(seed % 2**32)
        self._seed_library(seed)

    @abstractmethod
    def threads(self, count: int | None = None) -> int | None:
        """Set the CPU threads if asked, and return them; None where the library does not say."""

    @abstractmethod
    def tokens(self, rows: Sequence[Sequence[int]]) -> Any: ...

    @abstractmethod
    def to_device(self, batch: Any) -> Any: ...

    @abstractmethod
    def place(self, model: Any, dtype: str) -> Any:
        """The model on the device, with its weights in `dtype`."""

    @abstractmethod
    def weights(self, model: Any) -> list[Any]: ...

    @abstractmethod
    def load_weights(self, model: Any, weights: Mapping[str, Any]) -> None:
        """Copy torch tensors into the model. Names and shapes must match exactly."""

    @abstractmethod
    def inference(self) -> contextlib.AbstractContextManager[object]: ...

    @abstractmethod
    def next_token(self, logits: Any, temperature: float, top_k: int) -> Any:
        """Draw (batch, 1) tokens at the last position. Temperature 0 is greedy; top_k 0 is all."""

    @abstractmethod
    def parameter_count(self, model: Any) -> int: ...

    @abstractmethod
    def cross_entropy(self, logits: Any, targets: Any) -> Any: ...

    @abstractmethod
    def adamw(self, model: Any, learning_rate: float, epsilon: float) -> Any:
        """An AdamW with the same update rule in every library."""

    @abstractmethod
    def trainer(self, model: Any, precision: Precision, recipe: Recipe) -> Trainer: ...

    @abstractmethod
    def release(self) -> None:
        """Give cached memory back to the device."""

    @abstractmethod
    def _square_matrix(self, size: int, dtype: str) -> Any: ...

    def dtype_in_use(self, model: Any, run: Callable[[], object], asked: Precision) -> str:
        """The dtype in which most of the model's linear layers really compute during `run`."""
        weights_by_dtype: collections.Counter[str] = collections.Counter()

        def note(weight: Any, output: Any) -> None:
            if arrays.is_array(output):
                weights_by_dtype[arrays.dtype_of(output)] += math.prod(weight.shape)

        with Patches() as patches:
            self._watch_linear_layers(model, patches, note)
            run()
        return max(weights_by_dtype, key=weights_by_dtype.__getitem__, default=asked.dtype)

    def without_tf32(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def laps(self) -> Laps:
        return Laps(self)

    def memory_bytes(self) -> int | None:
        """The size of the device's own memory; None where it uses the host's."""
        return None

    def device_uuid(self) -> str | None:
        """The UUID of a CUDA card, as nvidia-smi spells it."""
        return None

    def peak_reserved_bytes(self) -> int | None:
        """What the allocator held during the last `peak_memory_bytes`, with its cache."""
        return None

    def has_own_memory(self) -> bool:
        """Whether its arrays lie outside the process's heap."""
        return self.name != "cpu"

    def allocated_bytes(self) -> int:
        """The bytes in arrays at this moment; 0 where the library keeps no count."""
        return 0

    def repeatably(self, run: Callable[[], T]) -> T:
        """Run with kernels that give the same bits every time. `run` may be called twice."""
        return run()

    def seconds(self, run: Callable[[], Any]) -> float:
        laps = self.laps()
        return laps.stop(run())

    def peak(self, dtype: str, tf32: bool = False) -> Peak:
        kind = "tf32" if tf32 and dtype == "float32" else dtype
        if listed := listed_peak_flops_per_s(self.device_name(), kind):
            return Peak(listed, measured=False)
        # Without units for a dtype, other kernels than the square matmul's convert to float32.
        return Peak(max(map(self._matmul_ceiling, {dtype, "float32"})), measured=True)

    def _matmul_ceiling(self, dtype: str) -> float:
        """The best rate of square matmuls, grown until one takes long enough to time."""
        best = 0.0
        for size in (128, 256, 512, 1024, 2048, 4096, 8192):
            matrix = self._square_matrix(size, dtype)
            self.wait(matrix)
            fastest_s = math.inf
            for other in (matrix, matrix.T) * 4:  # a linear layer multiplies by a transpose
                laps = self.laps()
                fastest_s = min(fastest_s, laps.stop(matrix @ other))
            best = max(best, 2 * size**3 / fastest_s)
            if fastest_s > 0.002:
                break
        return best


def processor_name() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            command = ["sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
