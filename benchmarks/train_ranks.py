from stepwatch.workloads.reference import train

from . import cells


class TwoRanks(train.Train):
    params = [["ddp", "fsdp"], cells.PRESETS, ["cpu", "cuda"]]
    param_names = ["parallel", "preset", "backend"]
    one_at_a_time = cells.FULL
    world_size = 2
    dtype = "auto"

    def skip_reason(self):
        if self.backend == "cpu" and self.preset == "full":
            return "the full preset is sized for an accelerator"
        return super().skip_reason()
