"""`SimulatedStep` on our GPT, or on the configuration of any transformers causal LM."""

from stepwatch.workloads.reference.train import Train
from stepwatch.workloads.simulated_step import SimulatedStep


class Simulate(SimulatedStep, Train):
    preset = "full"
    dtype = "bfloat16"
    random_weights = True  # so that no weights are downloaded

    def _selected_preset(self) -> str:
        """Any machine can count the full model, so STEPWATCH_PRESET has no say."""
        return type(self).preset
