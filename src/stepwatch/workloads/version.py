"""A workload's asv version. asv's own would hash an inherited method, and so never change."""

import ast
import functools
import hashlib
import inspect
import json
import re
import textwrap
from typing import Any

# These choose which cells run and how they are judged, not what a cell measures.
_NOT_SETTINGS = frozenset(
    {"params", "param_names", "skip_params", "timeout", "one_at_a_time", "metrics", "thresholds"}
)
# Stored versions hash the defaults of these, so the list never changes. Any other setting of ours
# counts only where a user's class sets it, and adding one cuts nobody's history.
_HASHED_DEFAULTS = {
    "Workload": "backend iterations preset presets seed threads warmup_steps",
    "Training": "autocast batch_size clip_norm dtype learning_rate sequence_length tf32 vocab_size",
    "TrainStep": "accumulation_steps compile forward_backward_only loss_steps",
    "DtypeParity": "loss_steps tolerances",
    "Generation": "cache_tolerance dtype new_tokens prompt prompt_tokens temperature top_k",
    "GuardCost": "cached_guard_calls guard_calls minimum_reduction",
    "LanguageModel": "attention bias checkpoint head_size heads kv_heads layers mlp_width model "
    "random_weights revision step vocab_size width",
    "Train": "gradient_checkpointing",
    "Generate": "tokenizer",
    "Parity": "active_experts distinct_batches expert_width experts head_size heads latent_size "
    "layers rope_size width",
    "ShardLayout": "batch_size dtype members parameters scope width",
    "FiniteGradients": "batch_size dtype heads layers sequence_length vocab_size width",
}


def settings_of(workload: type) -> dict[str, Any]:
    """The public class attributes that hold plain values."""
    public = (name for name in dir(workload) if not name.startswith("_"))
    return _only_settings({name: getattr(workload, name) for name in public})


def version_of(workload: type) -> str:
    """Changes with a setting or with the code of a user's method, but not with a comment."""
    methods = {
        f"{depth}.{name}": _code(function)
        for depth, owner in enumerate(reversed(_users_classes(workload)))
        for name, member in vars(owner).items()
        if inspect.isfunction(function := _function_of(member))
        and name not in _NOT_SETTINGS
        and not name.startswith(("track_", "skip_reason", "__annotate"))
    }
    text = json.dumps([_plain(_hashed_settings(workload)), methods], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _hashed_settings(workload: type) -> dict[str, Any]:
    # Not by `_users_classes`: one that a suite makes with `type` says that it is from `abc`.
    ours = [owner for owner in workload.__mro__ if owner.__module__.startswith("stepwatch.")]
    defaults = {name for owner in ours for name in _HASHED_DEFAULTS.get(owner.__name__, "").split()}
    # From the user's own class, since a setting that we add may hide one of a later mixin.
    own = {
        name: getattr(owner, name)
        for owner in reversed(workload.__mro__)
        for name in vars(owner)
        if owner not in ours and not name.startswith("_")
    }
    return _only_settings(own | {name: getattr(workload, name) for name in defaults})


def _only_settings(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in attributes.items()
        if name not in _NOT_SETTINGS
        and not name.startswith("track_")
        and not inspect.isroutine(value)
        and not inspect.isdatadescriptor(value)
    }


def _function_of(member: object) -> object:
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return getattr(member, "__func__", member)


def _users_classes(workload: type) -> list[type]:
    """Leaves out ours, so that upgrading stepwatch does not cut a benchmark's history."""
    return [owner for owner in workload.__mro__[:-1] if not _is_ours(owner)]


def _is_ours(owner: type) -> bool:
    return owner.__module__.partition(".")[0] in ("stepwatch", "abc")


def _code(function: Any) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        return str(function.__code__.co_code.hex())


def _plain(value: object) -> object:
    """The same in every process: no addresses, and no order that depends on hashing."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items() if key != "timeout"}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
