"""Keeps causal flash attention for a transformers model that is compiled."""

from typing import Any

_MASKLESS = "sdpa_without_mask"


def keep_causal_attention(model: Any) -> str | None:
    """For a model that is given tokens alone, with no padding and no positions.

    Run eagerly, transformers sees that it needs no mask. Traced, it assumes packed sequences and
    builds a dense one, which rules flash attention out. It builds none for a name it does not know.
    Returns a caveat if that cannot be done.
    """
    config: Any = getattr(model, "config", None)
    if getattr(config, "_attn_implementation", None) != "sdpa" or not _is_plainly_causal(model):
        return None
    if not hasattr(model, "set_attn_implementation"):
        return (
            "before transformers 4.54 a compiled model keeps its dense attention mask, which rules "
            "flash attention out"
        )
    from transformers import AttentionInterface

    known = AttentionInterface()  # type: ignore[no-untyped-call]
    AttentionInterface.register(_MASKLESS, known["sdpa"])
    model.set_attn_implementation(_MASKLESS)
    return None


def _is_plainly_causal(model: Any) -> bool:
    config = model.config
    if getattr(config, "sub_configs", None) or not getattr(
        model, "_supports_attention_backend", False
    ):
        return False
    if kinds := getattr(config, "layer_types", None):
        limited = set(kinds) != {"full_attention"}
    else:
        limited = any(getattr(config, n, None) for n in ("sliding_window", "attention_chunk_size"))
    causal = {module.is_causal for module in model.modules() if hasattr(module, "is_causal")}
    return not limited and causal == {True} and bool(getattr(config, "is_causal", True))
