"""A decoder-only transformer in the shape of GPT-2, with a KV cache."""

import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class GPTConfig:
    vocab_size: int = 256
    context: int = 128
    layers: int = 2
    heads: int = 4
    width: int = 64
    bias: bool = False


class LayerCache:
    """One layer's keys and values. It doubles when full, so a token costs no copy of the past."""

    def __init__(self, capacity: int = 64) -> None:
        self.capacity = capacity
        self.length = 0
        self._store: Tensor | None = None  # (2, batch, heads, capacity, head size)

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        batch, heads, new, head_size = keys.shape
        end = self.length + new
        if self._store is None or end > self.capacity:
            while self.capacity < end:
                self.capacity *= 2
            grown = keys.new_empty(2, batch, heads, self.capacity, head_size)
            if self._store is not None:
                grown[..., : self.length, :] = self._store[..., : self.length, :]
            self._store = grown
        self._store[0, :, :, self.length : end] = keys
        self._store[1, :, :, self.length : end] = values
        self.length = end
        return self._store[0, :, :, :end], self._store[1, :, :, :end]


class Attention(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.qkv = nn.Linear(config.width, 3 * config.width, bias=config.bias)
        self.out = nn.Linear(config.width, config.width, bias=config.bias)

    def forward(self, x: Tensor, cache: LayerCache | None = None) -> Tensor:
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if cache is not None:
            k, v = cache.extend(k, v)
        past = k.size(2) - length
        if past == 0:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            # `is_causal` would align the mask with the oldest key instead of the newest.
            mask = None if length == 1 else q.new_ones(length, past + length).tril(past).bool()
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=mask)
        mixed: Tensor = self.out(y.transpose(1, 2).reshape(batch, length, width))
        return mixed


class Block(nn.Module):
    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width, bias=config.bias)
        self.attention = Attention(config)
        self.mlp_norm = nn.LayerNorm(config.width, bias=config.bias)
        self.up = nn.Linear(config.width, 4 * config.width, bias=config.bias)
        self.down = nn.Linear(4 * config.width, config.width, bias=config.bias)

    def forward(self, x: Tensor, cache: LayerCache | None = None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), cache)
        output: Tensor = x + self.down(F.gelu(self.up(self.mlp_norm(x))))
        return output


class GPT(nn.Module):
    """Maps tokens (batch, length) to logits (batch, length, vocabulary)."""

    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        self.config = config
        self.gradient_checkpointing = False
        self.tokens = nn.Embedding(config.vocab_size, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width, bias=config.bias)
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:
                # Layers that write to the residual stream start smaller, the deeper the model.
                residual = name.endswith(("out.weight", "down.weight"))
                depth = math.sqrt(2 * config.layers) if residual else 1
                nn.init.normal_(parameter, std=0.02 / depth)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor, cache: list[LayerCache] | None = None) -> Tensor:
        """With a cache, `tokens` follow those seen before, and only the last gets logits."""
        start = cache[0].length if cache else 0
        end = start + tokens.size(1)
        if end > self.config.context:
            raise ValueError(f"{end} tokens do not fit in a context of {self.config.context}")
        x = self.tokens(tokens) + self.positions.weight[start:end]
        for index, block in enumerate(self.blocks):
            if self.gradient_checkpointing and self.training:
                x = checkpoint(block, x, use_reentrant=False)
            else:
                x = block(x, cache[index] if cache else None)
        if cache:
            x = x[:, -1:]
        return F.linear(self.norm(x), self.tokens.weight)

    def make_cache(self) -> list[LayerCache]:
        return [LayerCache() for _ in self.blocks]

    def flops_per_token(self, length: int) -> int:
        """For training: 6 for each matmul weight, the tied head included, plus attention."""
        weights = sum(p.numel() for p in self.blocks.parameters() if p.ndim == 2)
        weights += self.tokens.weight.numel()
        return 6 * weights + 12 * self.config.layers * self.config.width * length
