"""Generating a fixed number of tokens with a KV cache."""

import inspect
import itertools
import math
from abc import abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from stepwatch.backends import Unknown, parse_dtype
from stepwatch.errors import UserError
from stepwatch.workloads.base import CheckFailed, Metric, Sample, Workload
from stepwatch.workloads.growth import MEMORY_GROWTH, growth_per_step
from stepwatch.workloads.training import logits_of

_CACHE_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25, "float16": 0.05}
_CACHE_NAMES = ("cache", "cache_params", "past_key_values")  # by transformers' version and model


@dataclass(frozen=True)
class CacheCheck:
    """Greedy decoding with the cache, against the same positions computed without it."""

    tokens: int
    agreeing_tokens: int  # a near tie may fall either way, so `logits_error` decides
    logits_error: float  # the largest relative distance at any position


class Generation(Workload):
    """Define `make_model`. For a cache of your own design, define `forward` too."""

    metrics = (
        Metric("generation_time", "seconds"),
        Metric("first_token_time", "seconds", derived_from="generation_time"),
        Metric("time_per_token", "seconds", derived_from="generation_time"),
        Metric("tokens_per_s", "tokens/s", better="higher", derived_from="generation_time"),
        Metric("peak_memory", "bytes", deterministic=True),
        MEMORY_GROWTH,
        # Harmless edits move rounding errors freely, so `cache_tolerance` is the gate that matters.
        Metric("cache_error", "relative", threshold=0.5, tolerance=0.05, deterministic=True),
    )

    dtype = "float32"
    prompt = "The quickest way to learn why a model is slow is"
    prompt_tokens: int | None = None  # repeat or cut the prompt to this many tokens
    new_tokens = 24
    temperature = 0.6
    top_k = 50
    warmup_steps = 1
    iterations = 5
    cache_tolerance: float | None = None  # by default, that of the dtype

    @abstractmethod
    def make_model(self) -> Any:
        """A model for which `model(tokens)` gives the logits of every position."""

    def forward(self, model: Any, tokens: Any, cache: Any) -> tuple[Any, Any]:
        """The logits for the new `tokens`, and the cache; `cache` is None for the prompt.

        By default this serves a transformers model, or one with `make_cache()` that is called as
        `model(tokens, cache=cache)`.
        """
        if hasattr(model, "make_cache"):
            cache = model.make_cache() if cache is None else cache
            return model(tokens, cache=cache), cache
        if not hasattr(model, "generation_config"):
            raise UserError(
                f"{type(self).__name__} needs its own `forward`, because {type(model).__name__} "
                "is not a transformers model and has no `make_cache`."
            )
        cache_name, options = self._once("arguments", lambda: _transformers_arguments(model))
        output = model(tokens, use_cache=True, **{cache_name: cache}, **options)
        return output.logits, next((output[n] for n in _CACHE_NAMES if n in output), None)

    def encode(self, text: str) -> list[int]:
        """By default, UTF-8 bytes."""
        return list(text.encode(errors="replace"))

    def decode(self, tokens: list[int]) -> str:
        pieces = (bytes([t]) if t < 256 else f"<{t}>".encode() for t in tokens)
        return b"".join(pieces).decode(errors="replace")

    def build(self) -> None:
        self._require_positive("new_tokens")
        self._require_not_negative("temperature", "top_k", "prompt_tokens")
        self.precision = self.runtime.precision(parse_dtype(self.dtype), autocast=False)
        self._model = self.runtime.place(self.make_model(), self.precision.dtype)
        self._model.eval()
        # Again, since importing a model's code may have turned TF32 on.
        self.runtime.precision(self.precision.dtype, autocast=False)
        tokens = self.encode(self.prompt)
        if not tokens:
            raise UserError("the prompt has no tokens. Give it some text.")
        length = self.prompt_tokens or len(tokens)
        self.encoded_prompt = list(itertools.islice(itertools.cycle(tokens), length))
        self.last_tokens: list[int] = []
        self._iteration = 0

    def warm_up(self) -> None:
        super().warm_up()
        self._iteration = 0

    def sample(self, wanted: Collection[str]) -> Sample:
        costly = {
            "peak_memory": self._peak_memory,
            "memory_growth": lambda: growth_per_step(self.runtime, lambda: self._generate(0), 1),
            "cache_error": self._checked_cache_error,
        }
        sample: Sample = {name: self._once(name, costly[name]) for name in costly if name in wanted}
        if wanted and set(wanted) <= set(costly):
            return sample
        first_s, total_s = self._generate(self._iteration % self.iterations)
        self._iteration += 1
        count = len(self.last_tokens)
        only_one = Unknown("only one token was generated")
        return sample | {
            "generation_time": total_s,
            "first_token_time": first_s,
            "time_per_token": (total_s - first_s) / (count - 1) if count > 1 else only_one,
            "tokens_per_s": count / total_s,
        }

    def cache_check(self) -> CacheCheck:
        return self._once("cache_check", self._check_cache)

    def problem(self) -> str | None:
        """Why this cell fails, if it does."""
        check, dtype = self.cache_check(), self.precision.dtype
        limit = _CACHE_TOLERANCES[dtype] if self.cache_tolerance is None else self.cache_tolerance
        if check.logits_error <= limit:
            return None
        return (
            f"cached and uncached greedy decoding disagree: their logits are "
            f"{check.logits_error:.3g} apart, and {dtype} allows {limit:g} "
            f"({check.agreeing_tokens} of {check.tokens} tokens agree)"
        )

    def dtype_in_use(self) -> str:
        with self.runtime.inference():
            prompt = self.runtime.tokens([self.encoded_prompt])
            found = self.runtime.dtype_in_use(
                self._model, lambda: self.forward(self._model, prompt, None)
            )
        return found or self.precision.dtype

    def _decoding(self, prompt: Any, temperature: float) -> Iterator[tuple[int, Any]]:
        """Never stops at an end-of-text token, so that every commit does the same work."""
        tokens, cache = prompt, None
        for _ in range(self.new_tokens):
            logits, cache = self.forward(self._model, tokens, cache)
            tokens = self.runtime.next_token(logits, temperature, self.top_k)
            yield tokens.item(), logits  # reading the token waits for it, as streaming does

    def _generate(self, iteration: int) -> tuple[float, float]:
        """The seconds to the first token and to the last."""
        self.runtime.seed(self.seed + iteration)
        prompt = self.runtime.to_device(self.runtime.tokens([self.encoded_prompt]))
        self.last_tokens = []
        with self.runtime.inference():
            laps = self.runtime.laps()
            for token, logits in self._decoding(prompt, self.temperature):
                if not self.last_tokens:
                    laps.lap("first", logits)
                self.last_tokens.append(token)
            total_s = laps.stop()
            if not math.isfinite(logits[0, -1].max().item()):
                raise FloatingPointError(f"the logits are not finite in {self.precision.dtype}")
        return laps.parts_s["first"], total_s

    def _peak_memory(self) -> int | Unknown:
        return self.runtime.peak_memory_bytes(
            lambda: [self._generate(iteration) for iteration in range(self.iterations)],
            self.runtime.weights(self._model),
        )

    def _check_cache(self) -> CacheCheck:
        with self.runtime.inference():
            prompt = self.runtime.tokens([self.encoded_prompt])
            steps = [(token, logits[0, -1]) for token, logits in self._decoding(prompt, 0)]
            # A causal model gives in one pass what uncached decoding gives token by token.
            text = self.runtime.tokens([self.encoded_prompt + [token for token, _ in steps[:-1]]])
            uncached = logits_of(self._model(text))[0, -len(steps) :]
            if uncached.shape[0] != len(steps):
                raise UserError("the cache check needs `model(tokens)` to give every position.")
            errors = [
                self.runtime.relative_error(logits, uncached[at])
                for at, (_, logits) in enumerate(steps)
            ]
            if not all(map(math.isfinite, errors)):
                raise FloatingPointError(f"the logits are not finite in {self.precision.dtype}")
            greedy = uncached.argmax(-1).tolist()
        agreeing = sum(token == other for (token, _), other in zip(steps, greedy, strict=True))
        return CacheCheck(len(steps), agreeing, max(errors))

    def _checked_cache_error(self) -> float:
        if problem := self.problem():
            raise CheckFailed(problem)
        return self.cache_check().logits_error

    def _discard(self) -> None:
        vars(self).pop("_model", None)


def _transformers_arguments(model: Any) -> tuple[str, dict[str, int]]:
    """As `generate` does: the cache under the model's own name, and only the last logits."""
    accepted = inspect.signature(model.forward).parameters
    cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[-1])
    return cache_name, {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
