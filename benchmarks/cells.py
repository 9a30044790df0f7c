"""What the suites share. Every machine lists the same cells, and skips those it should not run."""

import os
import sys

PRESETS = ["small", "full"]
BACKENDS = ["cpu", "cuda", "mps", "mlx"]
DTYPES = ["float32", "bfloat16"]

# Two copies of a full model may not fit on one device.
FULL = os.environ.get("STEPWATCH_PRESET", "").strip().lower() == "full"


def needs_an_accelerator(cell):
    on_cpu = cell.backend == "cpu" or (cell.backend == "mlx" and sys.platform != "darwin")
    if on_cpu and cell.preset == "full":
        return "the full preset is sized for an accelerator"
    if on_cpu and cell.dtype != "float32":
        return f"most CPUs only emulate {cell.dtype}; dtype_parity covers it"
    return None
