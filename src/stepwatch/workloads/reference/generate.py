"""`Generation` with our GPT, in torch or MLX, or with any transformers causal LM."""

from pathlib import Path
from typing import Any

from stepwatch.errors import UserError
from stepwatch.workloads.generation import Generation
from stepwatch.workloads.reference.models import LanguageModel, explaining, with_shapes

_GPT_CONTEXT = 1024
_TOKENIZER_ADVICE = "Give --tokenizer a hub name or a folder that holds one."
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")


class Generate(LanguageModel, Generation):
    presets = with_shapes(
        {
            "small": {"new_tokens": 16},
            "mlx/small": {"new_tokens": 12},
            "full": {"new_tokens": 150, "timeout": 1800},
            "qwen3/full": {"dtype": "bfloat16"},
        }
    )

    tokenizer: str | None = None  # by default the model's own, and UTF-8 bytes where it has none

    def make_model(self) -> Any:
        length = (self.prompt_tokens or len(self.prompt.encode(errors="replace"))) + self.new_tokens
        model = self._load(self.precision.dtype, max(_GPT_CONTEXT, length))
        self._tokenizer = None
        if name := self.tokenizer_name():
            revision = self.revision if name == self.model else None
            with explaining(f"load the tokenizer {name!r}", _TOKENIZER_ADVICE):
                from transformers import AutoTokenizer

                self._tokenizer = AutoTokenizer.from_pretrained(
                    name, revision=revision, trust_remote_code=False
                )
        return model

    def tokenizer_name(self) -> str | None:
        if self.tokenizer:
            return self.tokenizer
        folders = [self.source, self.source.parent] if self.source else []
        for folder in [*folders, Path(self.model)]:
            if any((folder / name).is_file() for name in _TOKENIZER_FILES):
                return str(folder)
        return self.model if self._on_the_hub() else None

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text) if self._tokenizer else super().encode(text)

    def decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens)) if self._tokenizer else super().decode(tokens)

    def build(self) -> None:
        super().build()
        if max(self.encoded_prompt) >= (self.vocab_size or 0):
            raise UserError(
                f"the prompt has token {max(self.encoded_prompt)}, and the vocabulary holds only "
                f"{self.vocab_size}. Change --tokenizer, --prompt or --vocab-size."
            )
        self._require_context(
            len(self.encoded_prompt) + self.new_tokens - 1,
            "Shorten --prompt or lower --new-tokens.",
        )
