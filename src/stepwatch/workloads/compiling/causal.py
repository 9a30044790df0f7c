"""Keeps causal flash attention for a transformers model that is compiled."""

from typing import Any

_MASKLESS = "sdpa_without_mask"


def keep_causal_attention(model: Any) -> None:
    """For a model that is given tokens alone, with no padding and no positions.

    Run eagerly, transformers sees that it needs no mask. Traced, it assumes packed sequences and
    builds a dense one, which rules flash attention out. It builds none for a name it does not know.
    """
    config: Any = getattr(model, "config", None)
    if getattr(config, "_attn_implementation", None) == "sdpa" and _is_plainly_causal(model):
        from transformers import AttentionInterface

        known = AttentionInterface()  # type: ignore[no-untyped-call]
        AttentionInterface.register(_MASKLESS, known["sdpa"])
        model.set_attn_implementation(_MASKLESS)


def _is_plainly_causal(model: Any) -> bool:
    config = model.config
    if config.sub_configs or not getattr(model, "_supports_attention_backend", False):
        return False
    if kinds := getattr(config, "layer_types", None):
        limited = set(kinds) != {"full_attention"}
    else:
        limited = any(getattr(config, n, None) for n in ("sliding_window", "attention_chunk_size"))
    causal = {module.is_causal for module in model.modules() if hasattr(module, "is_causal")}
    return not limited and causal == {True} and bool(getattr(config, "is_causal", True))
