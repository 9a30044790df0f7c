from stepwatch.workloads.reference import train

from . import cells


class Train(train.Train):
    params = [["gpt", "qwen3"], cells.PRESETS, cells.BACKENDS, cells.DTYPES]
    param_names = ["model", "preset", "backend", "dtype"]
    one_at_a_time = cells.FULL

    def skip_reason(self):
        if (self.model, self.preset) == ("qwen3", "full") and (
            self.backend != "cuda" or self.dtype != "bfloat16"
        ):
            return "the full qwen3 step is sized for bfloat16 on a 141 GB card"
        return cells.needs_an_accelerator(self) or super().skip_reason()
