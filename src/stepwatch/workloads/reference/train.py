"""`TrainStep` on our GPT, or on any transformers causal LM."""

from pathlib import Path
from typing import Any

from stepwatch.backends import Absent, Unknown
from stepwatch.errors import UserError
from stepwatch.workloads.flops import transformers_flops_per_token
from stepwatch.workloads.reference.checkpoints import new_checkpoint
from stepwatch.workloads.reference.models import SHAPES, LanguageModel, with_shapes
from stepwatch.workloads.train_step import TrainStep

_FULL_QWEN3_GIB = 95


class Train(LanguageModel, TrainStep):
    presets = with_shapes(
        {
            "small": {"batch_size": 4, "sequence_length": 64, "warmup_steps": 2},
            "gpt/small": {"learning_rate": 3e-3},
            "qwen3/small": {"learning_rate": 3e-3},
            # MLX multiplies matrices some 20 times slower than torch on a Linux CPU.
            "mlx/small": {"batch_size": 1, "sequence_length": 32},
            "full": {"batch_size": 8, "sequence_length": 1024, "timeout": 3600}
            | {"warmup_steps": 10, "iterations": 50},
            "qwen3/full": {"batch_size": 4, "sequence_length": 4096}
            | {"dtype": "bfloat16", "autocast": False, "warmup_steps": 3, "iterations": 10},
        }
    )

    learning_rate = 3e-4
    gradient_checkpointing = False

    def skip_reason(self) -> str | None:
        if self.gradient_checkpointing and self.backend == "mlx":
            return "--gradient-checkpointing needs a torch backend"
        return super().skip_reason()

    def build(self) -> None:
        room_bytes = self.runtime.memory_bytes()
        if room_bytes and room_bytes < _FULL_QWEN3_GIB * 2**30 and self._is_the_full_qwen3():
            raise Absent(
                f"the full qwen3 step needs {_FULL_QWEN3_GIB} GiB, and "
                f"{self.runtime.device_name()} has {room_bytes / 2**30:.0f} GiB. Lower "
                "--batch-size, or add --gradient-checkpointing"
            )
        super().build()

    def _is_the_full_qwen3(self) -> bool:
        """As the preset has it, with nothing that saves memory."""
        preset = Train.presets["full"] | Train.presets["qwen3/full"]
        sizes = (*SHAPES["qwen3/full"], "batch_size", "sequence_length")
        saving = self.gradient_checkpointing or self.compile or self.forward_backward_only
        saving = saving or (self.world_size > 1 and self.parallel == "fsdp")
        built_in = self.model == "qwen3" and not self.checkpoint
        return built_in and not saving and all(getattr(self, n) == preset[n] for n in sizes)

    def make_model(self) -> Any:
        model = self._load(self.precision.weights_dtype, self.sequence_length)
        self._require_context(self.sequence_length, "Lower --sequence-length.")
        if hasattr(model, "generation_config"):
            model.config.use_cache = False
            if self.gradient_checkpointing:
                enable = getattr(model, "activation_checkpointing_enable", None)  # its newer name
                with self._explaining_failure():
                    (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        elif self.gradient_checkpointing:
            model.gradient_checkpointing = True
        return model

    def flops_per_token(self, model: Any) -> float | Unknown:
        if hasattr(model, "generation_config"):
            return transformers_flops_per_token(model, self.sequence_length)
        return float(model.flops_per_token(self.sequence_length))

    def prepare_to_save(self, folder: Path) -> None:
        """Refuse a folder now, and not once the measurement would be lost with it."""
        if self.world_size > 1 and self.parallel == "fsdp":
            raise UserError("--save needs the whole model on one rank. Use --parallel ddp.")
        new_checkpoint(folder, self.loss_steps, self._trainer.model)

    def save(self, folder: Path) -> Path:
        return self._save(self._trainer.model, folder, self._steps_taken)
