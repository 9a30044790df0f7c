"""Six architectures from transformers, each as a real step and as a simulated one."""

from typing import Any, NamedTuple

from stepwatch.workloads import SimulatedStep, TrainStep

_TEXT = {"vocab_size": 2048, "num_hidden_layers": 3, "hidden_size": 128, "num_attention_heads": 4}
_DECODER = _TEXT | {"intermediate_size": 384, "num_key_value_heads": 2, "use_cache": False}
_IMAGE_SIDE = 64
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {  # its head, and its configuration
    "gpt2": ("CausalLM", _TEXT | {"use_cache": False, "bos_token_id": 0, "eos_token_id": 0}),
    "qwen3": ("CausalLM", _DECODER | {"head_dim": 32, "tie_word_embeddings": True}),
    "mixtral": ("CausalLM", _DECODER | {"num_local_experts": 4}),
    "bert": ("MaskedLM", _TEXT | {"intermediate_size": 512}),
    "vit": (
        "ImageClassification",
        _TEXT | {"intermediate_size": 512, "image_size": _IMAGE_SIDE, "patch_size": 8},
    ),
    "resnet": ("ImageClassification", {"hidden_sizes": [64, 128, 256], "depths": [2, 2, 2]}),
}


class Real(TrainStep):
    architecture = "gpt2"
    vocab_size = _TEXT["vocab_size"]
    batch_size, sequence_length = 4, 128
    warmup_steps = 1

    def make_model(self):
        import transformers

        head, options = ARCHITECTURES[self.architecture]
        config = transformers.AutoConfig.for_model(self.architecture, **options)
        return getattr(transformers, f"AutoModelFor{head}").from_config(config)

    def make_batch(self, index):
        import torch

        if ARCHITECTURES[self.architecture][0] == "ImageClassification":
            images = torch.randn(self.batch_size, 3, _IMAGE_SIDE, _IMAGE_SIDE)
            return {"pixel_values": images, "labels": torch.randint(2, [self.batch_size])}
        tokens = super().make_batch(index)[0]
        return {"input_ids": tokens, "labels": tokens}

    def loss(self, model, batch):
        return model(**batch).loss


class Twin(SimulatedStep, Real):
    pass


class Peaks(NamedTuple):
    real_bytes: int
    simulated_bytes: int

    @property
    def error(self) -> float:
        return self.simulated_bytes / self.real_bytes - 1


def peak_of(workload: TrainStep) -> int:
    workload.setup()
    try:
        workload.warm_up()
        return workload.sample({"peak_memory"})["peak_memory"]
    finally:
        workload.teardown()


def both_peaks(architecture: str, backend: str, **settings: Any) -> Peaks:
    """The real peak comes from the allocator's events on the CPU, and from its peak on CUDA."""
    settings["architecture"] = architecture
    twin = Twin(device_name="cpu" if backend == "cpu" else None, **settings)
    return Peaks(peak_of(Real(backend=backend, **settings)), peak_of(twin))
