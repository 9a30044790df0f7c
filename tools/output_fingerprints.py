"""How far `Inference`'s fingerprints move for edits that only round differently, and for others.

python -m tools.output_fingerprints
"""

import math

import torch
import transformers

from stepwatch.workloads import Inference, outputs

SEEDS = range(3)
NAMES = ("output", "output_crosscheck")
THRESHOLD = next(metric.threshold for metric in Inference.metrics if metric.name in NAMES)
SHAPE = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024}
MODELS = {
    "ViT": ("vit", {"image_size": 64, **SHAPE}, lambda: torch.randn(2, 3, 64, 64)),
    "BERT": ("bert", {"vocab_size": 512, **SHAPE}, lambda: torch.randint(512, (2, 32))),
    "wav2vec2": ("wav2vec2", {"conv_dim": (64,) * 7, **SHAPE}, lambda: torch.randn(2, 8000)),
}


def with_eager_attention(model, inputs):
    model.set_attn_implementation("eager")
    return model(inputs)[0]


def in_float64(model, inputs):
    return model.double()(inputs.double() if inputs.is_floating_point() else inputs)[0]


def with_activation(function):
    def predict(model, inputs):
        for layer in model.modules():
            if "GELU" in type(layer).__name__:
                layer.forward = function
        return model(inputs)[0]

    return predict


EDITS = {
    "one sample at a time": lambda model, x: torch.cat([model(row[None])[0] for row in x]),
    "eager attention": with_eager_attention,
    "float64": in_float64,
    "GELU by tanh": with_activation(lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
    "GELU by sigmoid": with_activation(lambda x: x * torch.sigmoid(1.702 * x)),
    "ReLU": with_activation(torch.relu),
}


def measure(name, seed, predict):
    kind, settings, make_inputs = MODELS[name]

    class Workload(Inference):
        def make_model(self):
            config = transformers.AutoConfig.for_model(kind, **settings)
            return transformers.AutoModel.from_config(config)

        def make_inputs(self):
            return make_inputs()

        def predict(self, model, inputs):
            self.last = predict(model, inputs)
            return self.last

    workload = Workload(backend="cpu", seed=seed, threads=1)
    workload.setup()
    return workload.sample(NAMES), workload.last


def main():
    cases = [(name, seed) for name in MODELS for seed in SEEDS]
    plain = {case: measure(*case, lambda model, x: model(x)[0]) for case in cases}
    for edit, predict in EDITS.items():
        moves, distances = [], []
        for case in cases:
            (old, before), (new, after) = plain[case], measure(*case, predict)
            moves.append(max(abs(math.log(new[name] / old[name])) for name in NAMES))
            distances.append(outputs.relative_distance(after, before))
        flagged = sum(move >= math.log1p(THRESHOLD) for move in moves)
        print(
            f"| {edit} | {min(distances):.0e} to {max(distances):.0e} "
            f"| {min(moves):.0e} to {max(moves):.0e} | {flagged} of {len(cases)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
