"""Training FLOPs and MFU, as in PaLM (arXiv 2204.02311, appendix B)."""


def training_flops_per_token(
    matmul_weights: float, layers: int, heads: int, head_size: int, sequence_length: int
) -> float:
    """`matmul_weights` counts the output head once, no embedding look-up, and no idle expert."""
    return 6 * matmul_weights + 12 * layers * heads * head_size * sequence_length


def mfu(tokens_per_s: float, flops_per_token: float, peak_flops_per_s: float) -> float:
    return tokens_per_s * flops_per_token / peak_flops_per_s
