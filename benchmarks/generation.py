from stepwatch.workloads.reference import generate

from . import cells


class Generate(generate.Generate):
    params = [["gpt", "qwen3"], cells.PRESETS, cells.BACKENDS, cells.DTYPES]
    param_names = ["model", "preset", "backend", "dtype"]
    one_at_a_time = cells.FULL

    def skip_reason(self):
        return cells.needs_an_accelerator(self) or super().skip_reason()


class GrowingCache(Generate):
    """The prompt nearly fills the cache, which must then double while decoding."""

    params = [["gpt"], *Generate.params[1:]]
    presets = Generate.presets | {
        "small": Generate.presets["small"] | {"prompt_tokens": 120},
        "full": Generate.presets["full"] | {"prompt_tokens": 500},
    }
