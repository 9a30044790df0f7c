"""A mixture-of-experts language model with latent-compressed attention, in torch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepwatch_reference.moe_config import NORM_EPSILON, ROPE_BASE, MoEConfig


def rope(x: Tensor) -> Tensor:
    """Rotates the two halves of the last axis by position. The angles need float32."""
    length, half = x.size(-2), x.size(-1) // 2
    frequencies = ROPE_BASE ** (-torch.arange(half, device=x.device) / half)
    angles = torch.arange(length, device=x.device)[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()
    first, second = x.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(x.dtype)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        exact = F.rms_norm(x.float(), self.weight.shape, self.weight.float(), NORM_EPSILON)
        return exact.to(x.dtype)


class LatentAttention(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.config = c
        self.query = nn.Linear(c.width, c.heads * (c.head_size + c.rope_size), bias=False)
        self.compress = nn.Linear(c.width, c.latent_size + c.rope_size, bias=False)
        self.latent_norm = Norm(c.latent_size)
        self.expand = nn.Linear(c.latent_size, c.heads * 2 * c.head_size, bias=False)
        self.out = nn.Linear(c.heads * c.head_size, c.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        c, (batch, length, _) = self.config, x.shape
        q = self.query(x).view(batch, length, c.heads, -1).transpose(1, 2)
        q = torch.cat([q[..., : c.head_size], rope(q[..., c.head_size :])], -1)
        latent, position = self.compress(x).split([c.latent_size, c.rope_size], -1)
        expanded = self.expand(self.latent_norm(latent)).view(batch, length, c.heads, -1)
        k, v = expanded.transpose(1, 2).chunk(2, -1)
        k = torch.cat([k, rope(position[:, None]).expand(-1, c.heads, -1, -1)], -1)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        mixed: Tensor = self.out(y.transpose(1, 2).flatten(2))
        return mixed


class Expert(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.up = nn.Linear(c.width, 2 * c.expert_width, bias=False)
        self.down = nn.Linear(c.expert_width, c.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(x).chunk(2, -1)
        output: Tensor = self.down(F.silu(gate) * value)
        return output


class Mixture(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.active = c.active_experts
        self.router = nn.Linear(c.width, c.experts, bias=False)
        self.experts = nn.ModuleList(Expert(c) for _ in range(c.experts))
        self.shared = Expert(c)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        # In 16 bits, scores tie, and libraries break ties differently.
        with torch.autocast(x.device.type, enabled=False):
            scores = F.linear(tokens.float(), self.router.weight.float())
        best, chosen = scores.topk(self.active)
        gates = best.softmax(-1)
        y: Tensor = self.shared(tokens).float()
        for number, expert in enumerate(self.experts):
            # An idle expert runs too: its gradient is then zero, not None, and it decays as in MLX.
            rows, slots = (chosen == number).nonzero(as_tuple=True)
            y = y.index_add(0, rows, expert(tokens[rows]) * gates[rows, slots, None])
        return y.to(x.dtype).view_as(x)


class Block(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.attention_norm, self.attention = Norm(c.width), LatentAttention(c)
        self.mixture_norm, self.mixture = Norm(c.width), Mixture(c)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        output: Tensor = x + self.mixture(self.mixture_norm(x))
        return output


class MoE(nn.Module):
    def __init__(self, c: MoEConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(c.vocab_size, c.width)
        self.blocks = nn.ModuleList(Block(c) for _ in range(c.layers))
        self.norm = Norm(c.width)
        self.head = nn.Linear(c.width, c.vocab_size, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x)
        logits: Tensor = self.head(self.norm(x))
        return logits
