"""The language models that the reference workloads run: our GPT, or any from transformers."""

import contextlib
import dataclasses
import importlib.util
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepwatch.backends import Absent
from stepwatch.errors import UserError
from stepwatch.workloads.base import Workload
from stepwatch.workloads.flops import differing_by_layer
from stepwatch.workloads.reference.checkpoints import find_checkpoint, new_checkpoint

SHAPES: dict[str, dict[str, Any]] = {
    "gpt/small": {"vocab_size": 256, "layers": 2, "heads": 4, "width": 64},
    "gpt/full": {"vocab_size": 50257, "layers": 12, "heads": 12, "width": 768},
    "qwen3/small": {"vocab_size": 256, "layers": 2, "heads": 4, "width": 64}
    | {"kv_heads": 2, "head_size": 16, "mlp_width": 192},
    "qwen3/full": {"vocab_size": 151_936, "layers": 28, "heads": 16, "width": 2048}
    | {"kv_heads": 8, "head_size": 128, "mlp_width": 6144},
}
_BUILT_IN = ("gpt", "qwen3")
_NOT_ON_MLX = "transformers models do not run on mlx; the gpt model does"
_GPT_SETTINGS = ("vocab_size", "layers", "heads", "width", "bias")
_QWEN3_SETTINGS = {  # ours, and transformers' name for it
    "vocab_size": "vocab_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "width": "hidden_size",
    "kv_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "mlp_width": "intermediate_size",
}


def with_shapes(presets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    return {key: SHAPES.get(key, {}) | presets.get(key, {}) for key in SHAPES | presets}


class LanguageModel(Workload):
    """Settings that choose a model. The shape applies to "gpt" and "qwen3", built from nothing."""

    model = "gpt"  # or "qwen3", a hub name, a folder, or a configuration file
    revision: str | None = None
    checkpoint: str | None = None
    step: int | None = None
    random_weights = False
    attention: str | None = None  # for transformers: eager, sdpa, flash_attention_2...

    vocab_size: int | None = None
    layers = heads = width = kv_heads = head_size = mlp_width = 0
    bias = False

    source: Path | None  # where the weights were read, if on this machine

    def skip_reason(self) -> str | None:
        if self.model == "gpt":
            return None
        if self.backend == "mlx" and not Path(self.model).exists():
            return _NOT_ON_MLX
        if not importlib.util.find_spec("transformers"):
            return "transformers is not installed (pip install transformers)"
        return None

    def _load(self, dtype: str, context: int) -> Any:
        """`context` sizes a GPT that has no checkpoint."""
        self.source = self._find_source()
        if self.source and self.model in _BUILT_IN:  # the checkpoint says what the model is
            self.model = "gpt" if self.source.is_file() else str(self.checkpoint)
        if self.source.is_file() if self.source else self.model == "gpt":
            if self.checkpoint and self.model != "gpt":
                raise UserError(
                    f"{self.source} is a single file, which only the gpt model reads. Drop "
                    "--model, or give --checkpoint a transformers folder."
                )
            self._refuse_all_but(*(["heads"] if self.source else _GPT_SETTINGS))
            return self._gpt(context)
        if self.backend == "mlx":
            raise Absent(_NOT_ON_MLX)
        built_in = self.model == "qwen3" and not self.source
        own = _QWEN3_SETTINGS if built_in else ["revision"] if self._on_the_hub() else []
        self._refuse_all_but("attention", *own)
        with self._explaining_failure():
            return self._transformers_model(dtype, built_in)

    def _on_the_hub(self) -> bool:
        return self.model not in _BUILT_IN and not Path(self.model).expanduser().exists()

    def _find_source(self) -> Path | None:
        folder = self.checkpoint or (None if self.model in _BUILT_IN else self.model)
        path = Path(folder or "").expanduser()
        is_path = folder and (path.exists() or folder.startswith((".", "/", "~")))
        is_configuration = path.suffix == ".json" or self.random_weights
        if self.checkpoint or (is_path and not is_configuration):
            return find_checkpoint(path, self.step)
        if self.step is not None:
            raise UserError("--step chooses from a folder of checkpoints. Give --checkpoint too.")
        return None

    def _refuse_all_but(self, *applicable: str) -> None:
        """A setting that silently did nothing would mislabel the measurement."""
        for name in (*_QWEN3_SETTINGS, "bias", "attention", "revision"):
            if name not in applicable and self._overrides.get(name) is not None:
                flag = name.replace("_", "-")
                raise UserError(f"--{flag} does not apply to {self.source or self.model}. Drop it.")

    def _gpt(self, context: int) -> Any:
        shape: dict[str, Any] = {name: getattr(self, name) for name in _GPT_SETTINGS}
        shape["context"] = context
        weights = None
        if self.source:
            weights, shape = _read_gpt(self.source, self._overrides.get("heads"))
        vars(self).update({name: shape[name] for name in _GPT_SETTINGS})
        self._require_positive("vocab_size", "layers", "heads", "width")
        if self.width % self.heads:
            raise UserError(f"--width {self.width} must be a multiple of --heads {self.heads}.")
        self._context: int | None = shape["context"]
        if self.backend == "mlx":
            from stepwatch_reference import gpt_mlx

            model: Any = gpt_mlx.GPT(**shape)
        else:
            from stepwatch_reference import gpt

            model = gpt.GPT(gpt.GPTConfig(**shape))
        if weights is not None and not self.random_weights:
            self.runtime.load_weights(model, weights)
        return model

    def _transformers_model(self, dtype: str, built_in: bool) -> Any:
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, PretrainedConfig

        auto: Any = AutoModelForCausalLM
        keyword = "dtype" if hasattr(PretrainedConfig(), "dtype") else "torch_dtype"  # before 4.56
        options = {keyword: getattr(torch, dtype), "attn_implementation": self.attention}
        name = self._location()
        if built_in:
            self._require_positive(*_QWEN3_SETTINGS)
            if self.heads % self.kv_heads:
                raise UserError(f"--heads must be a multiple of --kv-heads, {self.kv_heads}.")
            if self.head_size % 2:
                raise UserError(f"--head-size must be even, not {self.head_size}.")
            shape = {theirs: getattr(self, ours) for ours, theirs in _QWEN3_SETTINGS.items()}
            config = AutoConfig.for_model("qwen3", tie_word_embeddings=True, **shape)
        else:
            # Never run a repository's own code, and never stop to ask.
            options["trust_remote_code"] = False
            config = AutoConfig.from_pretrained(
                name, revision=self.revision, trust_remote_code=False
            )
        if built_in or self.random_weights or name.endswith(".json"):
            # Drawing billions of weights takes a minute on the CPU and a moment on the device.
            with contextlib.nullcontext() if self.backend == "cpu" else torch.device(self.backend):
                model = auto.from_config(config, **options)
        else:
            with _refusing_damaged_weights(name):
                model = auto.from_pretrained(name, revision=self.revision, **options)
        text = model.config.get_text_config()
        for ours, theirs in _QWEN3_SETTINGS.items():  # so that a row gives this model's shape
            uneven = theirs in differing_by_layer(text)
            setattr(self, ours, None if uneven else getattr(text, theirs, None))
        self._context = getattr(text, "max_position_embeddings", None)
        return model

    def _location(self) -> str:
        return str(
            self.source or (Path(self.model).expanduser() if self.model[:1] == "~" else self.model)
        )

    def _require_context(self, tokens: int, fix: str) -> None:
        if self._context and tokens > self._context:
            raise UserError(
                f"{tokens} tokens exceed this model's context of {self._context}. {fix}"
            )

    def _save(self, model: Any, folder: Path, step: int) -> Path:
        import torch

        path = new_checkpoint(folder, step, model)
        if path.suffix:
            torch.save(
                {"config": dataclasses.asdict(model.config), "model": model.state_dict()}, path
            )
        else:
            model.save_pretrained(path)
        return path

    def _explaining_failure(self) -> contextlib.AbstractContextManager[None]:
        return explaining(
            f"load the model {self._location()!r}",
            "Give --model gpt, qwen3, or a causal LM's hub name, folder or config.json; check "
            "--revision and --attention.",
        )


@contextlib.contextmanager
def explaining(attempt: str, advice: str) -> Iterator[None]:
    """transformers raises these for a name, a file or an option that it cannot use."""
    try:
        yield
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot {attempt}: {cause}\n{advice}") from None


@contextlib.contextmanager
def _refusing_damaged_weights(name: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (SafetensorError, pickle.UnpicklingError, EOFError, RuntimeError) as error:
        # torch also raises RuntimeError for faults that are not the file's, as when memory ends.
        if isinstance(error, RuntimeError) and "PytorchStreamReader" not in str(error):
            raise
        raise UserError(
            f"the weights of {name!r} cannot be read: a file is damaged or incomplete "
            f"({type(error).__name__}). Copy, download or save it again."
        ) from None


def _read_gpt(path: Path, heads: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The weights, and the shape. All of it but the number of heads shows in the weights."""
    import torch

    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            saved: Any = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        weights = saved.get("model", saved)
        vocab_size, width = weights["tokens.weight"].shape
        shape = {
            "vocab_size": vocab_size,
            "width": width,
            "context": len(weights["positions.weight"]),
            "layers": sum(name.endswith("qkv.weight") for name in weights),
            "bias": "norm.bias" in weights,
            "heads": heads or saved.get("config", {}).get("heads"),
        }
    except Exception as error:  # each format fails in its own ways
        cause = f"it has no {error}" if isinstance(error, KeyError) else "it cannot be read"
        raise UserError(
            f"{path} is not a checkpoint of the gpt model: {cause}. Write one with "
            "`stepwatch bench train --save`, or give a transformers folder."
        ) from None
    if not shape["heads"]:
        raise UserError(f"{path} does not say how many heads its model has. Give --heads.")
    return weights, shape
