from stepwatch.workloads.reference import guards

from . import cells


class ShardLayout(guards.ShardLayout):
    params = [["unscoped", "scoped"], cells.PRESETS, ["cpu", "cuda", "mps"]]
    param_names = ["scope", "preset", "backend"]


class FiniteGradients(guards.FiniteGradients):
    params = [cells.PRESETS, cells.BACKENDS]
    param_names = ["preset", "backend"]
