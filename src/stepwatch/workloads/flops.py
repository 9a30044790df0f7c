"""Training FLOPs and MFU, as in PaLM (arXiv 2204.02311, appendix B)."""

from typing import Any

from stepwatch.backends import Unknown

_ATTENTION = ("num_attention_heads", "head_dim", "hidden_size")
_EXPERTS = ("num_local_experts", "n_routed_experts", "num_experts")
_ACTIVE_EXPERTS = ("num_experts_per_tok", "moe_topk")


def training_flops_per_token(
    matmul_weights: float, layers: int, heads: int, head_size: int, sequence_length: int
) -> float:
    """`matmul_weights` counts the output head once, no embedding look-up, and no idle expert."""
    return 6 * matmul_weights + 12 * layers * heads * head_size * sequence_length


def transformers_flops_per_token(model: Any, sequence_length: int) -> float | Unknown:
    """Counted from a transformers causal LM. Routed experts count by the share that is active."""
    config = model.config.get_text_config()
    if uneven := differing_by_layer(config) & {*_ATTENTION, *_EXPERTS, *_ACTIVE_EXPERTS}:
        return Unknown(f"{min(uneven)} differs by layer, and the formula assumes that it does not")
    layers = getattr(config, "num_hidden_layers", None)
    heads = getattr(config, "num_attention_heads", None)
    if not layers or not heads:
        return Unknown(f"{config.model_type} has no attention heads, which the formula assumes")
    experts = _first(config, *_EXPERTS)
    active = _first(config, *_ACTIVE_EXPERTS)
    if experts and not active:
        return Unknown(f"the configuration of {config.model_type} hides its active experts")
    weights = 0.0
    for name, module in model.named_modules():
        if any(kind.__name__ == "Embedding" for kind in type(module).__mro__):
            continue  # a tied head is counted where it multiplies
        for own_name, parameter in module.named_parameters(recurse=False):
            if parameter.ndim >= 2 and "bias" not in own_name:
                routed = experts and "experts" in name.split(".")
                weights += parameter.numel() * (active / experts if routed else 1)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return training_flops_per_token(weights, layers, heads, head_size, sequence_length)


def differing_by_layer(config: Any) -> set[str]:
    """Reading one of these from a transformers configuration as a whole raises."""
    return set(getattr(config, "per_layer_attributes", None) or ())


def _first(config: Any, *names: str) -> int:
    return next((value for name in names if (value := getattr(config, name, 0))), 0)


def mfu(tokens_per_s: float, flops_per_token: float, peak_flops_per_s: float) -> float:
    return tokens_per_s * flops_per_token / peak_flops_per_s
