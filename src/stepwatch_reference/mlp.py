"""A residual stack with any number of parameter tensors, for the shard guard to watch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class ResidualStack(nn.Module):
    def __init__(self, tensors: int, width: int) -> None:
        super().__init__()
        scale = (width * tensors) ** -0.5
        self.weights = nn.ParameterList(torch.randn(width, width) * scale for _ in range(tensors))

    def forward(self, x: Tensor) -> Tensor:
        for weight in self.weights:
            x = x + F.linear(F.gelu(x), weight)
        return x
