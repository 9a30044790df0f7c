"""One interface over torch (cpu, cuda, mps) and MLX. Importing it imports neither."""

import functools
import os
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path

from stepwatch.backends.base import Absent, Backend, DeviceFault, Unknown
from stepwatch.backends.names import BACKENDS, DTYPES, parse_backend, parse_dtype

__all__ = [
    "BACKENDS",
    "DTYPES",
    "Absent",
    "Backend",
    "Probe",
    "Unknown",
    "open_backend",
    "parse_backend",
    "parse_dtype",
    "probe_backends",
]

_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # + ROCm, WSL, Jetson


@dataclass(frozen=True)
class Probe:
    """A backend's device and versions, or the reason why it is `absent`."""

    backend: str
    device: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    absent: str | None = None
    is_faulty: bool = False  # a GPU is there, and fails


@functools.cache
def open_backend(name: str) -> Backend:
    """The backend, once a real operation has run on it. Raises `Absent` with the reason, or
    `DeviceFault` where a GPU is present and fails.
    """
    name = parse_backend(name)
    _rule_out_without_importing(name)
    library = "mlx" if name == "mlx" else "torch"
    try:
        backend = _import_backend(name)
        backend.check()
    except (Absent, DeviceFault):
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (library, "mlx.core"):
            package = "'mlx[cpu]'" if library == "mlx" and sys.platform == "linux" else library
            raise Absent(f"{library} is not installed (pip install {package})") from None
        raise Absent(f"a first operation on {name} failed: {error}") from error
    return backend


def probe_backends(names: tuple[str, ...] = BACKENDS) -> list[Probe]:
    """Try each backend. This starts devices, so never call it in a process that will fork."""
    probes = []
    for name in map(parse_backend, names):
        try:
            backend = open_backend(name)
        except (Absent, DeviceFault) as reason:
            probes.append(
                Probe(name, absent=str(reason), is_faulty=isinstance(reason, DeviceFault))
            )
        else:
            probes.append(Probe(name, backend.device_name(), backend.versions()))
    return probes


def _rule_out_without_importing(name: str) -> None:
    """asv starts a process for every skipped cell, and importing torch takes seconds."""
    if name == "mps" and platform.system() != "Darwin":
        raise Absent("mps needs macOS")
    if name == "cuda":
        if platform.system() == "Darwin":
            raise Absent("there is no CUDA on macOS")
        no_driver = sys.platform == "linux" and not any(Path(p).exists() for p in _GPU_DEVICE_FILES)
        if no_driver and "torch" not in sys.modules:
            raise Absent("no GPU driver is loaded on this machine")


def _import_backend(name: str) -> Backend:
    if name == "mlx":
        # MLX reads this once, and otherwise runs float32 matmuls as TF32 where it can.
        os.environ["MLX_ENABLE_TF32"] = "0"
        from stepwatch.backends.mlx_backend import Mlx

        return Mlx()
    from stepwatch.backends.torch_backend import Cpu, Cuda, Mps

    return Cpu() if name == "cpu" else Cuda() if name == "cuda" else Mps()
