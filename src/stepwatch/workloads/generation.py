"""Generating a fixed number of tokens with a KV cache."""

import contextlib
import inspect
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from stepwatch.backends import Unknown, arrays
from stepwatch.errors import UserError
from stepwatch.numerics.recording import NumericsRecording
from stepwatch.workloads.base import CheckFailed, Metric, Sample
from stepwatch.workloads.compiling.meter import COMPILE_METRICS
from stepwatch.workloads.growth import MEMORY_GROWTH, growth_per_step
from stepwatch.workloads.model import ModelWorkload
from stepwatch.workloads.outputs import relative_distance
from stepwatch.workloads.tracing import FLOAT64_OUTPUT, ROUNDING_ERROR
from stepwatch.workloads.training import logits_of

_CACHE_TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25, "float16": 0.05}
_CACHE_NAMES = ("cache", "cache_params", "past_key_values")  # by transformers' version and model
# Harmless edits move rounding errors freely, so `cache_tolerance` is the gate that matters.
_CACHE_ERROR = Metric("cache_error", "relative", threshold=0.5, tolerance=0.05, deterministic=True)


@dataclass(frozen=True)
class CacheCheck:
    """Greedy decoding with the cache, against the same positions computed without it."""

    tokens: int
    agreeing_tokens: int  # a near tie may fall either way, so `logits_error` decides
    logits_error: float  # the largest relative distance at any position
    all_zero: bool = False  # such logits agree whatever the cache does


class Generation(ModelWorkload):
    """Define `make_model`, and `forward` if the model takes its cache in another way.

    To measure your own engine, define `stream_tokens` too.
    """

    metrics = (
        Metric("generation_time", "seconds"),
        Metric("first_token_time", "seconds", derived_from="generation_time"),
        Metric("time_per_token", "seconds", derived_from="generation_time"),
        Metric("tokens_per_s", "tokens/s", better="higher", derived_from="generation_time"),
        Metric("peak_memory", "bytes", deterministic=True),
        MEMORY_GROWTH,
        FLOAT64_OUTPUT,
        ROUNDING_ERROR,
        _CACHE_ERROR,
        *COMPILE_METRICS,
    )

    dtype = "float32"
    tf32: bool | None = None  # None leaves it to the project
    prompt = "The quickest way to learn why a model is slow is"
    prompt_tokens: int | None = None  # repeat or cut the prompt to this many tokens
    new_tokens = 24
    generation_batch_size = 1  # users' classes may have a `batch_size` that means something else
    temperature = 0.6
    top_k = 50
    warmup_steps = 1
    iterations = 5
    cache_tolerance: float | None = None  # by default, that of the dtype

    _dropped_at_teardown = ("_model",)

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

    def stream_tokens(self, model: Any, prompt: list[int], count: int) -> Iterable[Any]:
        """Define this to time your own engine. Yield `count` times, each as soon as it can be.

        What is yielded is a token's id, or a list or an array with one for each sequence.
        """
        raise NotImplementedError

    def encode(self, text: str) -> list[int]:
        """By default, UTF-8 bytes."""
        return list(text.encode(errors="replace"))

    def decode(self, tokens: list[int]) -> str:
        pieces = (bytes([t]) if t < 256 else f"<{t}>".encode() for t in tokens)
        return b"".join(pieces).decode(errors="replace")

    def build(self) -> None:
        self._require_positive("new_tokens", "generation_batch_size")
        self._require_not_negative("temperature", "top_k", "prompt_tokens")
        self._watch_compiling()
        self._start_afresh()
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
            return self.runtime.dtype_in_use(
                self._model, lambda: self.forward(self._model, prompt, None), self.precision
            )

    @classmethod
    def _streams(cls) -> bool:
        return callable(cls.stream_tokens) and cls._redefines("stream_tokens")

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        if metric in (_CACHE_ERROR, FLOAT64_OUTPUT, ROUNDING_ERROR):
            # An engine shows no logits, so they can be checked only through the user's `forward`.
            return not cls._streams() or cls._redefines("forward")
        return super()._offers(metric)

    def _fixed_figures(self, wanted: frozenset[str]) -> Sample:
        return self._each_once(
            wanted,
            peak_memory=self._peak_memory,
            memory_growth=lambda: growth_per_step(
                self.runtime, self._timed_step, self._longest_period or 1
            ),
            cache_error=self._checked_cache_error,
        )

    def _timed_figures(self, wanted: frozenset[str]) -> Sample:
        first_s, total_s = self._timed_step(self._iteration % self.iterations)
        self._iteration += 1
        count = len(self.last_tokens)
        only_one = Unknown("only one token was generated")
        return {
            "generation_time": total_s,
            "first_token_time": first_s,
            "time_per_token": (total_s - first_s) / (count - 1) if count > 1 else only_one,
            "tokens_per_s": count * self.generation_batch_size / total_s,
        }

    def _may_follow_peak(self) -> bool:
        return False  # its peak already covers every iteration

    def _start_afresh(self) -> None:
        self.precision = self.runtime.precision(self.dtype, False, self.tf32)
        self._model = self._make_seeded_model()
        self._is_module = not self._streams() or hasattr(self._model, "parameters")
        if self._is_module:  # or else it is an engine, which places its own weights
            self._model = self.runtime.place(self._model, self.precision.dtype)
            self._model.eval()
        # Again, since importing a model's code may have turned TF32 on.
        self.precision = self.runtime.precision(self.precision.dtype, False, self.tf32)

    def _traced_steps(self, recording: NumericsRecording) -> Iterator[None]:
        self._start_afresh()
        recording.adopt(self._model if self._is_module else None)
        rows, cache = self._prompts(), None
        for step in range(self.new_tokens):
            with self.runtime.inference():
                logits, cache = self.forward(self._model, self.runtime.tokens(rows), cache)
                recording.note_outputs(logits[:, -1])
            # It goes on with the prompt's own tokens, since a near tie may fall either way.
            rows = [[row[step % len(row)]] for row in self._prompts()]
            yield

    def _prompts(self) -> list[list[int]]:
        """A prompt for each sequence. Each starts at another token, so that a mix-up shows."""
        prompt = self.encoded_prompt
        starts = (row % len(prompt) for row in range(self.generation_batch_size))
        return [prompt[start:] + prompt[:start] for start in starts]

    def _decoding(self, prompts: Any, temperature: float) -> Iterator[tuple[list[int], Any]]:
        """Yields tokens and logits, even past an end-of-text, so every commit does equal work."""
        tokens, cache = prompts, None
        for _ in range(self.new_tokens):
            logits, cache = self.forward(self._model, tokens, cache)
            tokens = self.runtime.next_token(logits, temperature, self.top_k)
            # Reading the tokens waits for them, as streaming does.
            yield [token for (token,) in tokens.tolist()], logits

    def _timed_step(self, iteration: int = 0) -> tuple[float, float]:
        """Generates once, and returns the seconds to the first token and to the last."""
        self.runtime.seed(self.seed + iteration)
        self.last_tokens = []
        times_s = self._time_their_engine() if self._streams() else self._time_our_loop()
        self._note_step()
        return times_s

    def _time_our_loop(self) -> tuple[float, float]:
        prompts = self.runtime.to_device(self.runtime.tokens(self._prompts()))
        with self.runtime.inference():
            laps = self.runtime.laps()
            for tokens, logits in self._decoding(prompts, self.temperature):
                if not self.last_tokens:
                    laps.lap("first", logits)
                self.last_tokens.append(tokens[0])
            total_s = laps.stop()
            if not math.isfinite(logits[:, -1].max().item()):
                raise FloatingPointError(f"the logits are not finite in {self.precision.dtype}")
        return laps.parts_s["first"], total_s

    def _time_their_engine(self) -> tuple[float, float]:
        # Not in inference mode, which would hide an engine that has lost its own.
        prompt, count = list(self.encoded_prompt), self.new_tokens
        laps = self.runtime.laps()
        for yielded in itertools.islice(self.stream_tokens(self._model, prompt, count), count + 1):
            token = self._read_tokens(yielded)[0]
            if not self.last_tokens:
                laps.lap("first")
            self.last_tokens.append(token)
        total_s = laps.stop()
        if (made := len(self.last_tokens)) != count:
            raise UserError(
                f"{type(self).__name__}.stream_tokens yielded {made if made < count else 'more'} "
                f"tokens where {count} were asked for. Every commit has to do the same work, so "
                "pass `count` on to the engine, and keep it from stopping at an end-of-text token."
            )
        return laps.parts_s["first"], total_s

    def _read_tokens(self, yielded: Any) -> list[int]:
        if hasattr(yielded, "tolist"):
            yielded = yielded.reshape(-1).tolist()
        tokens = list(yielded) if isinstance(yielded, list | tuple) else [yielded]
        if len(tokens) != self.generation_batch_size or not all(
            hasattr(token, "__index__") for token in tokens
        ):
            raise UserError(
                f"{type(self).__name__}.stream_tokens yielded {yielded!r:.80}. Yield a token's id, "
                "or a list with one for each sequence, and set `generation_batch_size` (now "
                f"{self.generation_batch_size}) to their number."
            )
        return [int(token) for token in tokens]

    def _peak_memory(self) -> int | Unknown:
        return self.runtime.peak_memory_bytes(
            lambda: [
                self._timed_step(iteration)
                for iteration in range(max(self.iterations, self._longest_period))
            ],
            [*self.runtime.weights(self._model), self._model] if self._is_module else [],
        )

    def _check_cache(self) -> CacheCheck:
        prompts = self._prompts()
        with self.runtime.inference(), self.runtime.without_tf32():
            decoding = self._decoding(self.runtime.tokens(prompts), 0)
            steps = [(tokens, logits[:, -1]) for tokens, logits in decoding]
            made = [list(row) for row in zip(*(tokens for tokens, _ in steps), strict=True)]
            texts = [prompt + row[:-1] for prompt, row in zip(prompts, made, strict=True)]
            uncached = self._uncached_logits(self.runtime.tokens(texts), len(steps))
            errors = [
                relative_distance(logits[row], uncached[row, at])
                for at, (_, logits) in enumerate(steps)
                for row in range(len(prompts))
            ]
            if not all(map(math.isfinite, errors)):
                raise FloatingPointError(f"the logits are not finite in {self.precision.dtype}")
            greedy = uncached.argmax(-1).reshape(-1).tolist()
            all_zero = not arrays.norm(arrays.flat_floats(uncached))
        cached = itertools.chain.from_iterable(made)
        agreeing = sum(token == other for token, other in zip(cached, greedy, strict=True))
        return CacheCheck(len(greedy), agreeing, max(errors), all_zero)

    def _uncached_logits(self, texts: Any, count: int) -> Any:
        """Those of the last `count` positions, which a causal model can give in one pass."""
        with contextlib.suppress(TypeError):  # it cannot be called so, but `forward` knows how
            if (logits := logits_of(self._model(texts))[:, -count:]).shape[1] == count:
                return logits
        ends = range(texts.shape[1] - count + 1, texts.shape[1] + 1)
        last = [self.forward(self._model, texts[:, :end], None)[0][:, -1] for end in ends]
        return arrays.library_of(last[0]).stack(last, 1)

    def _checked_cache_error(self) -> float | Unknown | CheckFailed:
        try:
            if problem := self.problem():
                return CheckFailed(problem)
        except (UserError, FloatingPointError) as error:
            return CheckFailed(str(error))
        if self.cache_check().all_zero:
            return Unknown("the logits are all zero, so they say nothing about the cache")
        return self.cache_check().logits_error


def _transformers_arguments(model: Any) -> tuple[str, dict[str, int]]:
    """The model's name for its cache, and the option for the last logits, as in `generate`."""
    accepted = inspect.signature(model.forward).parameters
    cache_name = next((name for name in _CACHE_NAMES if name in accepted), _CACHE_NAMES[-1])
    return cache_name, {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
