"""A reference workload on one backend and dtype, as a row of figures with units in their names."""

import contextlib
import math
import statistics
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from stepwatch.backends import Absent, Unknown
from stepwatch.errors import UserError
from stepwatch.workloads.base import Workload
from stepwatch.workloads.compiling.meter import COMPILE_NAMES
from stepwatch.workloads.dtype_parity import TrainingRun
from stepwatch.workloads.guard_cost import below_the_floor
from stepwatch.workloads.ranks.figures import COLLECTIVE_NAMES
from stepwatch.workloads.reference.generate import Generate
from stepwatch.workloads.reference.guards import FiniteGradients, ShardLayout
from stepwatch.workloads.reference.parity import Parity
from stepwatch.workloads.reference.simulate import Simulate
from stepwatch.workloads.reference.train import Train
from stepwatch.workloads.version import settings_of

Row = dict[str, Any]
W = TypeVar("W", bound=Workload)
_COUNTS = ("bytes_moved", "operator_calls", "host_syncs", "collective_bytes")
GUARDS = ("shard-layout", "finite-gradients")


def train_row(settings: dict[str, Any]) -> Row:
    save: Path | None = settings.pop("save", None)
    if save and settings["backend"] == "mlx":
        raise UserError("--save needs a torch backend. Its checkpoint also loads on mlx.")
    with _set_up(Train(**settings)) as workload:
        return _train_figures(workload, save)


def _train_figures(workload: Train, save: Path | None) -> Row:
    if save:
        workload.prepare_to_save(save)
    compiled = workload.sample(COMPILE_NAMES) if workload.compile else {}
    workload.warm_up()
    samples = _samples(workload, ["step_time"])
    step_s = _median(samples, "step_time")
    tokens_per_step = workload._units_per_step()
    tokens_per_s = tokens_per_step / step_s
    once = workload.sample(["peak_memory", "parameters"])
    card = _on_the_card(workload, "step", tokens_per_step)
    peak = workload.peak()
    row: Row = _described(workload, workload.dtype_in_use())
    row |= {
        "step_s": step_s,
        "step_stdev_s": _deviation(samples, "step_time"),
        **{f"{p}_s": _median(samples, f"{p}_time") for p in ("forward", "backward", "optimizer")},
        "tokens_per_step": tokens_per_step,
        "tokens_per_s": tokens_per_s,
        "flops_per_token": workload._flops_per_unit(),
        "mfu": workload._mfu_at(tokens_per_s),
        "mfu_basis": "measured matmul ceiling" if peak.measured else "listed peak",
        "peak_flops_per_s": peak.flops_per_s,
        "peak_memory_bytes": once["peak_memory"],
        **card,
        "parameters": once["parameters"],
        "loss": workload.sample(["loss"])["loss"],
    }
    if workload.compile and workload.backend == "mlx":
        row["compile_s"] = max(workload.first_step_s - step_s, 0.0)
    elif workload.compile:
        row["compile_s"] = compiled.pop("compile_time")
        row |= _plain_counts(compiled)
    if workload.world_size > 1:
        row |= {"world_size": workload.world_size, "parallel": workload.parallel}
        row |= _plain_counts(workload.sample(COLLECTIVE_NAMES))
    if not math.isfinite(row["loss"]):
        row["failure"] = f"the seeded loss is {row['loss']}"
    elif save:
        row["checkpoint"] = str(workload.save(save))
    return row


def _plain_counts(sample: Row) -> Row:
    return {name: int(count) for name, count in sample.items()}


def simulate_row(settings: dict[str, Any]) -> Row:
    with _set_up(Simulate(**settings)) as workload:
        sample = workload.sample(())
        row = _described(workload)
    tokens_per_step = workload._units_per_step()
    flops: Any = sample["flops"]
    row |= {
        "backend": "simulated",
        "device": workload.device_name or "any CUDA device",
        "tokens_per_step": tokens_per_step,
        "flops_per_step": flops,
        "flops_per_token": flops / tokens_per_step,
        **{f"{name}_bytes": value for name, value in sample.items() if name.endswith("_memory")},
        **{name: sample[name] for name in _COUNTS},
        "caveats": workload._caveats(),
    }
    if workload.device_name not in (None, "cpu"):
        row["roofline_s"] = sample["roofline_time"]
        row["failure"] = None if sample["fits_device"] == 1 else str(sample["fits_device"])
    return row


def parity_reference(settings: dict[str, Any]) -> TrainingRun:
    workload = Parity(**settings | {"backend": "cpu", "dtype": "float32"})
    workload.setup()
    return workload.reference()


def parity_row(settings: dict[str, Any], reference: TrainingRun) -> Row:
    workload = _warmed(Parity(**settings))
    step_s = _median(_samples(workload, ["step_time"]), "step_time")
    found = workload.agreement(reference)
    curve_limit, gradient_limit = workload.limits()
    return _described(workload, found.dtype) | {
        "step_s": step_s,
        "steps_per_s": 1 / step_s,
        "last_loss": found.last_loss,
        "loss_delta_vs_cpu_fp32": found.loss_delta,
        "curve_error": found.curve_error,
        "curve_tolerance": curve_limit,
        "gradient_error": found.gradient_error,
        "gradient_tolerance": gradient_limit,
        "finite": found.finite,
        "failure": workload.problem(),
    }


def generate_row(settings: dict[str, Any]) -> Row:
    workload = _warmed(Generate(**settings))
    samples = _samples(workload, ["generation_time"])
    text = workload.decode(workload.last_tokens)
    rates = [sample["tokens_per_s"] for sample in samples]
    check = workload.cache_check()
    return _described(workload, workload.dtype_in_use()) | {
        "checkpoint": workload.source and str(workload.source),
        "tokenizer": workload.tokenizer_name() or "UTF-8 bytes",
        "prompt_tokens": len(workload.encoded_prompt),
        "new_tokens": len(workload.last_tokens),
        "generation_s": _median(samples, "generation_time"),
        "first_token_s": _median(samples, "first_token_time"),
        "output_token_s": _median(samples, "time_per_token"),
        "tokens_per_s": statistics.fmean(rates),
        "tokens_per_s_stdev": _deviation(samples, "tokens_per_s"),
        "tokens_per_s_by_iteration": rates,
        "peak_memory_bytes": workload.sample(["peak_memory"])["peak_memory"],
        **_on_the_card(workload, "generation", len(workload.last_tokens)),
        "cache_error": check.logits_error,
        "cache_agreeing_tokens": check.agreeing_tokens,
        "text": text,
        "failure": workload.problem(),
    }


def guard_row(settings: dict[str, Any]) -> Row:
    """Both reference guards, unless the setting "guard" names one."""
    named = settings.pop("guard", None)
    kinds = dict(zip(GUARDS, (ShardLayout, FiniteGradients), strict=True))
    if named and named not in kinds:
        raise UserError(f"there is no guard {named!r}. Use one of {', '.join(GUARDS)}.")
    own = {
        name: {key: value for key, value in settings.items() if key in settings_of(kind)}
        for name, kind in kinds.items()
    }
    own["finite-gradients"].pop("minimum_reduction", None)  # the floor is the shard guard's
    if named and (unused := set(settings) - set(own[named])):
        raise UserError(f"--{min(unused).replace('_', '-')} does not apply to {named}. Drop it.")
    row: Row = {}
    if named != "finite-gradients":
        try:
            row = _shard_layout_figures(own["shard-layout"])
        except Absent as reason:
            if named:
                raise
            row = dict.fromkeys(["scoped_reduction", "step_overhead"], Unknown(str(reason)))
    if named != "shard-layout":
        finite = _warmed(FiniteGradients(**own["finite-gradients"]))
        described = _described(finite)
        row["finite_settings"] = described["settings"]  # `settings` is the shard guard's, if it ran
        row = described | row | _guard_figures(finite, "finite", "fused")
    return row


def _shard_layout_figures(settings: dict[str, Any]) -> Row:
    floor: Any = settings.get("minimum_reduction", ShardLayout.minimum_reduction)
    if not floor >= 0:
        raise UserError(f"--minimum-reduction must be 0 or more, not {floor}.")
    row: Row = {}
    for scope in ("unscoped", "scoped"):
        # The floor is judged here instead, so that a failing row keeps its figures.
        workload = _warmed(ShardLayout(**settings | {"scope": scope, "minimum_reduction": None}))
        row |= _guard_figures(workload, scope, "cached")
    described = _described(workload)
    del described["settings"]["scope"]
    described["settings"]["minimum_reduction"] = floor
    row = {**described, **row, **workload.part_times_s()}
    row |= {
        "manifest_records": len(workload.shards.manifest.records),
        "step_overhead": row["scoped_step_overhead"],
    }
    if row["scoped_reduction"] < floor:
        row["failure"] = below_the_floor(row["scoped_reduction"], floor)
    return row


def _guard_figures(workload: Workload, prefix: str, cheaper: str) -> Row:
    samples = _samples(workload, ["bare_step_time"])
    names = {
        "s": "guard_time",
        f"{cheaper}_s": "cached_guard_time",
        "bare_step_s": "bare_step_time",
        "step_s": "guarded_step_time",
        f"{cheaper}_step_s": "cached_step_time",
        "step_overhead": "step_overhead",
        f"{cheaper}_step_overhead": "cached_step_overhead",
    }
    row = {f"{prefix}_{field}": _median(samples, metric) for field, metric in names.items()}
    return row | {f"{prefix}_reduction": row[f"{prefix}_s"] / row[f"{prefix}_{cheaper}_s"]}


def _on_the_card(workload: Workload, work: str, tokens: int) -> Row:
    """The card's own figures. Its reserved memory is that of the last peak to be measured."""
    if workload.runtime.device_uuid() is None:
        return {}
    from stepwatch.bench.card import card_figures  # nothing else here needs our dependencies

    reserved = workload.runtime.peak_reserved_bytes()
    others = workload._gpus_elsewhere() if isinstance(workload, Train) else []
    figures = card_figures(
        workload.runtime, lambda: workload.sample([f"{work}_time"]), work, tokens, others
    )
    return figures | ({"reserved_memory_bytes": reserved} if reserved else {})


@contextlib.contextmanager
def _set_up(workload: W) -> Iterator[W]:
    try:
        workload.setup()
        yield workload
    finally:
        workload.teardown()


def _warmed(workload: Any) -> Any:
    workload.setup()
    workload.warm_up()
    return workload


def _samples(workload: Workload, wanted: Collection[str]) -> list[Row]:
    return [workload.sample(wanted) for _ in range(workload.iterations)]


def _median(samples: list[Row], metric: str) -> Any:
    values = [sample[metric] for sample in samples]
    return values[0] if isinstance(values[0], Unknown) else statistics.median(values)


def _deviation(samples: list[Row], metric: str) -> float | Unknown:
    if len(samples) < 2:
        return Unknown("there was only one iteration")
    return float(statistics.stdev(sample[metric] for sample in samples))


def _described(workload: Any, dtype_in_use: str | None = None) -> Row:
    runtime, threads, precision = workload.runtime, workload.runtime.threads(), workload.precision
    names = set(settings_of(type(workload))) - {"presets", "backend", "dtype"}
    return {
        "backend": runtime.name,
        "dtype": dtype_in_use or precision.dtype,
        "requested_dtype": workload.dtype,
        "autocast": precision.autocast,
        "loss_scaler": precision.loss_scaler,
        "tf32": precision.tf32,
        "threads": threads or Unknown(f"{runtime.name} chooses its own threads"),
        "device": runtime.device_name(),
        **({"device_uuid": uuid} if (uuid := runtime.device_uuid()) else {}),
        "versions": runtime.versions(),
        "settings": {name: getattr(workload, name) for name in sorted(names)},
    }
