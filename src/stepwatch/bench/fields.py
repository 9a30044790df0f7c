"""Which figures of a `stepwatch bench` row are shown, and how they read."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stepwatch.report.units import format_value


class Field(NamedTuple):
    key: str
    title: str
    read: Callable[[Any], str] = str


def _in(unit: str, digits: int = 3) -> Callable[[float], str]:
    return lambda value: format_value(value, unit, digits)


def _share(value: float) -> str:
    return f"{format_value(value * 100, '')}%"


def _flops_per_s(value: float) -> str:
    size, unit = (1e12, "TFLOP/s") if value >= 1e12 else (1e9, "GFLOP/s")
    return format_value(value / size, unit)


def _times(value: float) -> str:
    return f"×{format_value(value, '')}"


def _yes_or_no(value: bool) -> str:
    return "yes" if value else "no"


def _small(value: float) -> str:
    return f"{value:.1e}" if value else "0"


_seconds, _bytes, _number = _in("seconds"), _in("bytes"), _in("")


def _joules(value: float) -> str:
    return format_value(value, "J") if value >= 1 else format_value(value * 1000, "mJ")


def _card_fields(work: str) -> list[Field]:
    return [
        Field("reserved_memory_bytes", "  reserved", _bytes),
        Field(f"energy_per_{work}_j", f"energy a {work}", _joules),
        Field("energy_per_token_j", "energy a token", _joules),
        Field("clock_mhz", "clock", lambda value: f"{value:,} MHz"),
    ]


def _guard_fields(prefix: str, name: str, plain: str, cheaper: str) -> list[Field]:
    return [
        Field(f"{prefix}_s", f"{name}: a call, {plain}", _seconds),
        Field(f"{prefix}_{cheaper}_s", f"  a call, {cheaper}", _seconds),
        Field(f"{prefix}_reduction", "  reduction", _times),
        Field(f"{prefix}_bare_step_s", "  step without it", _seconds),
        Field(f"{prefix}_step_s", f"  step, {plain}", _seconds),
        Field(f"{prefix}_{cheaper}_step_s", f"  step, {cheaper}", _seconds),
        Field(f"{prefix}_step_overhead", f"  share of the step, {plain}", _share),
        Field(f"{prefix}_{cheaper}_step_overhead", f"  share of the step, {cheaper}", _share),
    ]


FIELDS = {
    "train": [
        Field("step_s", "step (median)", _seconds),
        Field("forward_s", "  forward", _seconds),
        Field("backward_s", "  backward", _seconds),
        Field("optimizer_s", "  optimizer", _seconds),
        Field("step_stdev_s", "  deviation", _seconds),
        Field("compile_s", "compiling", _seconds),
        Field("graph_breaks", "  graph breaks"),
        Field("recompiles", "  recompiles"),
        Field("world_size", "ranks"),
        Field("parallel", "  scheme"),
        Field("collective_calls", "  collectives a step"),
        Field("collective_bytes", "  their size", _bytes),
        Field("tokens_per_step", "tokens a step", _number),
        Field("tokens_per_s", "tokens/s", _number),
        Field("mfu", "MFU", _share),
        Field("mfu_basis", "  relative to"),
        Field("peak_flops_per_s", "  which is", _flops_per_s),
        Field("peak_memory_bytes", "peak memory", _bytes),
        *_card_fields("step"),
        Field("parameters", "parameters", _number),
        Field("loss", "seeded loss", _in("", 5)),
        Field("autocast", "autocast", _yes_or_no),
        Field("tf32", "TF32", _yes_or_no),
        Field("threads", "threads"),
    ],
    "simulate": [
        Field("tokens_per_step", "tokens a step", _number),
        Field("flops_per_step", "FLOPs a step", _in("FLOPs")),
        Field("flops_per_token", "FLOPs a token", _in("FLOPs")),
        Field("bytes_moved", "bytes moved", _bytes),
        Field("roofline_s", "step, at least", _seconds),
        Field("peak_memory_bytes", "peak memory", _bytes),
        Field("weight_memory_bytes", "  weights", _bytes),
        Field("gradient_memory_bytes", "  gradients", _bytes),
        Field("optimizer_memory_bytes", "  optimizer state", _bytes),
        Field("activation_memory_bytes", "  activations", _bytes),
        Field("operator_calls", "operator calls", _number),
        Field("host_syncs", "host syncs", _number),
        Field("collective_bytes", "collective bytes", _bytes),
        Field("autocast", "autocast", _yes_or_no),
    ],
    "parity": [
        Field("steps_per_s", "steps/s", _number),
        Field("last_loss", "last loss", _in("", 5)),
        Field("loss_delta_vs_cpu_fp32", "vs CPU fp32", lambda v: f"{v:+.1e}" if v else "0"),
        Field("curve_error", "curve error", _small),
        Field("gradient_error", "gradient error", _small),
        Field("finite", "finite", _yes_or_no),
        Field("autocast", "autocast", _yes_or_no),
        Field("loss_scaler", "loss scaler", _yes_or_no),
        Field("threads", "threads"),
    ],
    "generate": [
        Field("tokenizer", "tokenizer"),
        Field("prompt_tokens", "prompt tokens", _number),
        Field("new_tokens", "new tokens", _number),
        Field("first_token_s", "first token (median)", _seconds),
        Field("output_token_s", "each further token", _seconds),
        Field("tokens_per_s", "tokens/s (mean)", _number),
        Field("tokens_per_s_stdev", "  deviation", lambda v: f"± {_number(v)}"),
        Field("tokens_per_s_by_iteration", "  by iteration", lambda v: "  ".join(map(_number, v))),
        Field("peak_memory_bytes", "peak memory", _bytes),
        *_card_fields("generation"),
        Field("cache_error", "cached vs uncached logits", _small),
        Field("cache_agreeing_tokens", "  greedy tokens that agree", _number),
        Field("threads", "threads"),
    ],
    "guard": [
        Field("manifest_records", "manifest: records", _number),
        Field("manifest_build_s", "  build", _seconds),
        Field("manifest_finalize_s", "  finalize", _seconds),
        Field("full_pass_s", "  one full pass", _seconds),
        Field("digest_s", "  one digest", _seconds),
        Field("cached_check_s", "  one cached check", _seconds),
        Field("cached_fetch_s", "  one cached fetch", _seconds),
        *_guard_fields("unscoped", "unscoped", "uncached", "cached"),
        *_guard_fields("scoped", "scoped", "uncached", "cached"),
        *_guard_fields("finite", "finite gradients", "per tensor", "fused"),
    ],
}
