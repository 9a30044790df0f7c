"""The model of `moe.py` in MLX, with the same parameter names."""

# mlx.nn has no types to subclass.
# mypy: allow-subclassing-any

from typing import Any

import mlx.core as mx
import mlx.nn

from stepwatch_reference.moe_config import NORM_EPSILON, ROPE_BASE, MoEConfig

nn: Any = mlx.nn  # it re-exports its names without declaring them


def rope(x: mx.array) -> mx.array:
    return mx.fast.rope(x, x.shape[-1], traditional=False, base=ROPE_BASE, scale=1.0, offset=0)


class LatentAttention(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.config = c
        self.query = nn.Linear(c.width, c.heads * (c.head_size + c.rope_size), bias=False)
        self.compress = nn.Linear(c.width, c.latent_size + c.rope_size, bias=False)
        self.latent_norm = nn.RMSNorm(c.latent_size, NORM_EPSILON)
        self.expand = nn.Linear(c.latent_size, c.heads * 2 * c.head_size, bias=False)
        self.out = nn.Linear(c.heads * c.head_size, c.width, bias=False)

    def __call__(self, x: mx.array) -> Any:
        c, (batch, length, _) = self.config, x.shape
        q = self.query(x).reshape(batch, length, c.heads, -1).swapaxes(1, 2)
        q = mx.concatenate([q[..., : c.head_size], rope(q[..., c.head_size :])], -1)
        latent, position = mx.split(self.compress(x), [c.latent_size], -1)
        expanded = self.expand(self.latent_norm(latent)).reshape(batch, length, c.heads, -1)
        k, v = mx.split(expanded.swapaxes(1, 2), 2, -1)
        k = mx.concatenate([k, mx.repeat(rope(position[:, None]), c.heads, 1)], -1)
        y = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask="causal")
        return self.out(y.swapaxes(1, 2).flatten(2))


class Expert(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.up = nn.Linear(c.width, 2 * c.expert_width, bias=False)
        self.down = nn.Linear(c.expert_width, c.width, bias=False)

    def __call__(self, x: mx.array) -> Any:
        gate, value = mx.split(self.up(x), 2, -1)
        # SiLU, written out: `nn.silu` is compiled, which on the CPU needs a C++ compiler.
        return self.down(gate * mx.sigmoid(gate) * value)


class Mixture(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.active = c.active_experts
        self.router = nn.Linear(c.width, c.experts, bias=False)
        self.experts = [Expert(c) for _ in range(c.experts)]
        self.shared = Expert(c)

    def __call__(self, x: mx.array) -> Any:
        scores = x.astype(mx.float32) @ self.router.weight.astype(mx.float32).T
        chosen = mx.stop_gradient(mx.argsort(-scores, -1)[..., : self.active])
        gates = mx.softmax(mx.take_along_axis(scores, chosen, -1), -1)
        y = self.shared(x).astype(mx.float32)
        # MLX has no data-dependent shapes, and its gathered matmul takes only float32 on the
        # CPU. So every expert sees every token, with a gate of zero where it was not chosen.
        for number, expert in enumerate(self.experts):
            y = y + expert(x) * (gates * (chosen == number)).sum(-1, keepdims=True)
        return y.astype(x.dtype)


class Block(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(c.width, NORM_EPSILON), LatentAttention(c)
        self.mixture_norm, self.mixture = nn.RMSNorm(c.width, NORM_EPSILON), Mixture(c)

    def __call__(self, x: mx.array) -> Any:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mixture(self.mixture_norm(x))


class MoE(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(c.vocab_size, c.width)
        self.blocks = [Block(c) for _ in range(c.layers)]
        self.norm = nn.RMSNorm(c.width, NORM_EPSILON)
        self.head = nn.Linear(c.width, c.vocab_size, bias=False)

    def __call__(self, tokens: mx.array) -> Any:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
