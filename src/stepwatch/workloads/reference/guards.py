"""`GuardCost` on a shard-layout guard, and on a check for gradients that are not finite."""

import statistics
from typing import Any

from stepwatch.backends.base import Recipe
from stepwatch.errors import UserError
from stepwatch.workloads.guard_cost import Guard, GuardCost
from stepwatch.workloads.reference.train import Train

# Microseconds of Python differ by a few percent from one process to the next.
_THRESHOLDS = {"guard_time": 0.05, "cached_guard_time": 0.1}


class ShardLayout(GuardCost):
    """One call is a whole step's sequence of checks, in the uncached or the cached form."""

    thresholds = _THRESHOLDS
    presets = {
        "small": {"parameters": 3, "width": 128, "batch_size": 64, "cached_guard_calls": 300},
        "full": {"parameters": 300, "width": 256, "batch_size": 256, "timeout": 600}
        | {"iterations": 5},
    }

    dtype = "float32"
    scope = "scoped"  # or "unscoped"
    members = 512
    parameters = width = batch_size = 0
    minimum_reduction: float | None = 100  # of the scoped sequence

    _dropped_at_teardown = ("_trainer", "shards", "_uncached", "_cached")

    def skip_reason(self) -> str | None:
        if self.backend == "mlx":
            return "MLX replaces its arrays at each update, so they have no identity to guard"
        return None

    def build(self) -> None:
        import torch

        from stepwatch_reference import mlp, shard_guard

        self._require_positive("members", "parameters", "width", "batch_size")
        if self.scope not in ("scoped", "unscoped"):
            raise UserError(f'scope must be "scoped" or "unscoped", not {self.scope!r}.')
        if self.scope == "unscoped":
            self.minimum_reduction = None
        self.precision = self.runtime.precision(self.dtype, autocast=True)
        recipe = Recipe(
            lambda model, batch: (model(batch[0]) - batch[1]).square().mean(),
            lambda model: self.runtime.adamw(model, 1e-4, 1e-8),
        )
        model = mlp.ResidualStack(self.parameters, self.width)
        self._trainer = self.runtime.trainer(model, self.precision, recipe)
        self._batch = self.runtime.to_device(torch.randn(2, self.batch_size, self.width))
        local = list(self._trainer.model.parameters())
        manifest = shard_guard.finalize(
            shard_guard.build_records(local, self.members), self.members
        )
        self.shards = shard_guard.Shards(manifest, local)
        self._uncached = shard_guard.ShardGuard(self.shards)
        self._cached = shard_guard.CachedShardGuard(self.shards)

    def step(self, guard: Guard) -> Any:
        return self._trainer.step([self._batch], self.runtime.laps(), lambda gradients: guard())

    def guard(self) -> None:
        getattr(self._uncached, f"{self.scope}_step")()

    def cached_guard(self) -> None:
        getattr(self._cached, f"{self.scope}_step")()

    def part_times_s(self) -> dict[str, float]:
        """The manifest's one-off costs, and each piece of a sequence alone."""
        from stepwatch_reference import shard_guard

        local = self.shards.parameters
        records = shard_guard.build_records(local, self.members)
        parts: dict[str, tuple[Guard, int]] = {
            "manifest_build_s": (lambda: shard_guard.build_records(local, self.members), 1),
            "manifest_finalize_s": (lambda: shard_guard.finalize(records, self.members), 1),
            "full_pass_s": (self._uncached.check, 1),
            "digest_s": (self._uncached.digest, 1),
            "cached_check_s": (self._cached.check, 200),
            "cached_fetch_s": (self._cached.digest, 10_000),
        }
        return {
            name: statistics.median(self._call_s(part, calls) for _ in range(3))
            for name, (part, calls) in parts.items()
        }


class FiniteGradients(GuardCost):
    """In a step of our GPT. The "cached" form is the fused check."""

    thresholds = _THRESHOLDS
    presets = {
        "small": {"layers": 2, "heads": 2, "width": 16, "batch_size": 1, "sequence_length": 16}
        | {"vocab_size": 64, "guard_calls": 10},
        "mlx/small": {"guard_calls": 2, "cached_guard_calls": 6},
        "full": {"layers": 12, "heads": 12, "width": 768, "batch_size": 1, "sequence_length": 256}
        | {"vocab_size": 50257, "cached_guard_calls": 1, "iterations": 5, "timeout": 600},
    }

    dtype = "float32"
    layers = heads = width = batch_size = sequence_length = vocab_size = 0

    _dropped_at_teardown = ("_loop", "_arguments")

    def build(self) -> None:
        shared = ("backend", "dtype", "seed", "batch_size", "sequence_length", "vocab_size")
        names = (*shared, "layers", "heads", "width")
        self._loop = Train(preset="small", **{name: getattr(self, name) for name in names})
        self._loop.setup()
        self.precision, self._batch = self._loop.precision, self._loop._batch(0)
        if self.backend == "mlx":
            from stepwatch_reference import finite_guard_mlx

            self._checks: Any = finite_guard_mlx
        else:
            from stepwatch_reference import finite_guard

            self._checks = finite_guard

    def step(self, guard: Guard) -> Any:
        return self._loop._trainer.step([self._batch], self.runtime.laps(), guard)

    def guard(self, gradients: list[Any]) -> None:
        self._checks.check_each(gradients)

    def cached_guard(self, gradients: list[Any]) -> None:
        self._checks.check_fused(gradients)
