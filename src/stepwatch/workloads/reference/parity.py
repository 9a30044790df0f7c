"""`DtypeParity` on our mixture-of-experts model, in torch and MLX."""

import dataclasses
from typing import Any

from stepwatch.errors import UserError
from stepwatch.workloads.dtype_parity import DtypeParity


class Parity(DtypeParity):
    thresholds = {"step_time": 0.05}  # the model is too small for its speed to say more
    presets = {
        "small": {"batch_size": 2, "sequence_length": 16, "warmup_steps": 2, "learning_rate": 3e-3},
        "full": {"batch_size": 8, "sequence_length": 128, "loss_steps": 30, "timeout": 1800}
        | {"vocab_size": 1024, "layers": 4, "heads": 4, "width": 128, "iterations": 20}
        | {"head_size": 32, "rope_size": 16, "latent_size": 64, "experts": 8, "expert_width": 128},
    }

    distinct_batches = 3
    vocab_size = 256
    layers = 2
    heads = 2
    width = 32
    head_size = 8
    rope_size = 8
    latent_size = 16
    experts = 4
    active_experts = 2
    expert_width = 16

    def make_batch(self, index: int) -> Any:
        # So few tokens teach nothing in a short run unless they come round again.
        return super().make_batch(index % self.distinct_batches)

    def make_model(self) -> Any:
        from stepwatch_reference.moe import MoE

        return MoE(self._config())

    def make_mlx_model(self) -> Any:
        from stepwatch_reference.moe_mlx import MoE

        return MoE(self._config())

    def _config(self) -> Any:
        from stepwatch_reference.moe_config import MoEConfig

        names = [field.name for field in dataclasses.fields(MoEConfig)]
        self._require_positive(*names, "distinct_batches")
        if self.active_experts > self.experts:
            raise UserError(f"--active-experts must be at most --experts, {self.experts}.")
        if self.rope_size % 2:
            raise UserError(f"--rope-size must be even, not {self.rope_size}.")
        return MoEConfig(**{name: getattr(self, name) for name in names})
