"""The GPT of `gpt.py` in MLX, with the same parameter names. It does not need torch."""

# mlx.nn has no types to subclass.
# mypy: allow-subclassing-any

import math
from typing import Any

import mlx.core as mx
import mlx.nn

nn: Any = mlx.nn  # it re-exports its names without declaring them


class LayerCache:
    """One layer's keys and values. It doubles when full, so a token costs no copy of the past."""

    def __init__(self, capacity: int = 64) -> None:
        self.capacity = capacity
        self.length = 0
        self._stores: list[mx.array] = []  # keys and values: (batch, heads, capacity, head size)

    def extend(self, keys: mx.array, values: mx.array) -> tuple[mx.array, mx.array]:
        batch, heads, new, head_size = keys.shape
        start, end = self.length, self.length + new
        if not self._stores or end > self.capacity:
            while self.capacity < end:
                self.capacity *= 2
            shape = (batch, heads, self.capacity, head_size)
            grown = [mx.zeros(shape, keys.dtype), mx.zeros(shape, keys.dtype)]
            for larger, store in zip(grown, self._stores, strict=False):
                larger[:, :, :start] = store[:, :, :start]
            self._stores = grown
        self._stores[0][:, :, start:end] = keys
        self._stores[1][:, :, start:end] = values
        self.length = end
        return self._stores[0][:, :, :end], self._stores[1][:, :, :end]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=bias)
        self.out = nn.Linear(width, width, bias=bias)

    def __call__(self, x: mx.array, cache: LayerCache | None) -> Any:
        batch, length, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        if cache is not None:
            k, v = cache.extend(k, v)
        y = mx.fast.scaled_dot_product_attention(
            q, k, v, scale=q.shape[-1] ** -0.5, mask="causal" if length > 1 else None
        )
        return self.out(y.transpose(0, 2, 1, 3).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, bias=bias)
        self.attention = Attention(width, heads, bias)
        self.mlp_norm = nn.LayerNorm(width, bias=bias)
        self.up = nn.Linear(width, 4 * width, bias=bias)
        self.down = nn.Linear(4 * width, width, bias=bias)

    def __call__(self, x: mx.array, cache: LayerCache | None) -> Any:
        x = x + self.attention(self.attention_norm(x), cache)
        hidden = self.up(self.mlp_norm(x))
        # GELU, written out: `nn.gelu` is compiled, which on the CPU needs a C++ compiler.
        return x + self.down(hidden * (1 + mx.erf(hidden / math.sqrt(2))) / 2)


class GPT(nn.Module):
    def __init__(
        self, *, vocab_size: int, context: int, layers: int, heads: int, width: int, bias: bool
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab_size, width)
        self.positions = nn.Embedding(context, width)
        self.blocks = [Block(width, heads, bias) for _ in range(layers)]
        self.norm = nn.LayerNorm(width, bias=bias)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                depth = math.sqrt(2 * layers) if name.endswith(("out", "down")) else 1
                layer.weight = mx.random.normal(layer.weight.shape, scale=0.02 / depth)
                if "bias" in layer:
                    layer.bias = mx.zeros_like(layer.bias)

    def __call__(self, tokens: mx.array, cache: list[LayerCache] | None = None) -> Any:
        """With a cache, `tokens` follow those seen before, and only the last gets logits."""
        start = cache[0].length if cache else 0
        end, context = start + tokens.shape[1], len(self.positions.weight)
        if end > context:
            raise ValueError(f"{end} tokens do not fit in a context of {context}")
        x = self.tokens(tokens) + self.positions.weight[start:end]
        for index, block in enumerate(self.blocks):
            x = block(x, cache[index] if cache else None)
        return self.tokens.as_linear(self.norm(x[:, -1:] if cache else x))

    def make_cache(self) -> list[LayerCache]:
        return [LayerCache() for _ in self.blocks]

    def flops_per_token(self, length: int) -> int:
        """For training: 6 for each matmul weight, the tied head included, plus attention."""
        layers = [layer for layer in self.modules() if isinstance(layer, nn.Linear)]
        weights = sum(layer.weight.size for layer in [*layers, self.tokens])
        return int(6 * weights + 12 * len(self.blocks) * self.tokens.weight.shape[1] * length)
