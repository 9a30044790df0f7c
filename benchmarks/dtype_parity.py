from stepwatch.workloads.reference import parity

from . import cells


class Parity(parity.Parity):
    params = [cells.PRESETS, cells.BACKENDS, ["auto", "float32", "bfloat16", "float16"]]
    param_names = ["preset", "backend", "dtype"]
