"""What `TrainStep` and `DtypeParity` share: a seeded model, its batches and its update."""

from abc import abstractmethod
from typing import Any

from stepwatch.backends.base import Precision, Recipe, Trainer
from stepwatch.errors import UserError
from stepwatch.workloads.base import Workload
from stepwatch.workloads.data import learnable_rows


def logits_of(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else getattr(output, "logits", output)


class Training(Workload):
    dtype = "float32"
    autocast = True  # with a 16-bit dtype; False keeps the weights in that dtype too
    tf32 = False
    vocab_size: int | None = None
    batch_size = 4
    sequence_length = 64
    learning_rate = 1e-3
    clip_norm: float | None = 1.0

    precision: Precision
    _trainer: Trainer

    @abstractmethod
    def make_model(self) -> Any:
        """A new model. The random seed is set beforehand; it is moved and cast afterwards."""

    def make_batch(self, index: int) -> Any:
        """By default `(inputs, targets)`, of synthetic tokens that can be learned."""
        if not self.vocab_size:
            raise UserError(f"{type(self).__name__} needs `vocab_size`, or its own `make_batch`.")
        rows = learnable_rows(
            self.batch_size, self.sequence_length + 1, self.vocab_size, f"{self.seed}/{index}"
        )
        inputs, targets = [row[:-1] for row in rows], [row[1:] for row in rows]
        return self.runtime.tokens(inputs), self.runtime.tokens(targets)

    def loss(self, model: Any, batch: Any) -> Any:
        """By default the cross-entropy of `model(inputs)`: logits, or an output that has them."""
        inputs, targets = batch
        return self.runtime.cross_entropy(logits_of(model(inputs)), targets)

    def make_optimizer(self, model: Any) -> Any:
        # 1e-8 is 0 in float16, and the first update would divide by it.
        epsilon = 1e-4 if self.precision.weights_dtype == "float16" else 1e-8
        return self.runtime.adamw(model, self.learning_rate, epsilon)

    def _apply_precision(self) -> None:
        self._require_positive("batch_size", "sequence_length", "learning_rate")
        self._require_not_negative("clip_norm")
        self.precision = self.runtime.precision(self.dtype, self.autocast, self._forced_tf32())

    def _forced_tf32(self) -> bool | None:
        """The TF32 setting to put in force. None leaves the choice to the measured code."""
        return self.tf32

    def _batch(self, index: int) -> Any:
        self.runtime.seed(self.seed + 1 + index)  # for a `make_batch` that draws at random
        return self.runtime.to_device(self.make_batch(index))

    def _train(self, model: Any, *, update: bool = True, **options: Any) -> Trainer:
        self._apply_precision()  # again, since importing a model's code may have turned TF32 on
        make_optimizer = self.make_optimizer if update else None
        recipe = Recipe(self.loss, make_optimizer, self.clip_norm, **options)
        return self.runtime.trainer(model, self.precision, recipe)

    def _dtype_of_loss(self, trainer: Trainer, batch: Any) -> str:
        return self.runtime.dtype_in_use(
            trainer.model, lambda: trainer.evaluate(batch), self.precision
        )
