"""The shape of the mixture-of-experts model, shared by its torch and MLX forms."""

from dataclasses import dataclass

NORM_EPSILON = 1e-5
ROPE_BASE = 10_000.0


@dataclass(frozen=True)
class MoEConfig:
    vocab_size: int
    layers: int
    heads: int
    width: int
    head_size: int  # of values, and of the part of keys that has no position
    rope_size: int  # of the rotated part of keys, which all heads share
    latent_size: int  # keys and values are compressed to this
    experts: int
    active_experts: int
    expert_width: int
