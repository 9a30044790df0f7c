import pytest
import torch

from benchmarks.generation import GrowingCache
from stepwatch.errors import UserError
from stepwatch.workloads import CheckFailed, Generation, Unknown
from stepwatch.workloads.reference.generate import Generate
from stepwatch.workloads.reference.train import Train
from stepwatch_reference import gpt
from tests.workloads.support import measured, needs, ready, work_clock


def test_the_first_token_covers_the_prompt_and_each_other_one_position(monkeypatch):
    body, head = 2 * 12 * 64**2, 256 * 64
    with work_clock(monkeypatch):
        sample = ready(Generate, prompt="héllo", new_tokens=9).sample({"generation_time"})
    assert sample["first_token_time"] == 6 * body + head
    assert sample["time_per_token"] == body + head
    assert sample["tokens_per_s"] == 9 / sample["generation_time"]


def test_one_token_has_no_time_per_token():
    assert isinstance(measured(Generate, "time_per_token", new_tokens=1), Unknown)


def test_a_lost_kv_cache_gives_the_same_text_for_far_more_work(monkeypatch):
    class Recomputes(Generate):
        def forward(self, model, tokens, past):
            text = tokens if past is None else torch.cat([past, tokens], 1)
            return model(text), text

    with work_clock(monkeypatch):
        sound, lost = ready(Generate), ready(Recomputes)
        sound_s, lost_s = (w.sample({"generation_time"})["generation_time"] for w in (sound, lost))
    assert lost.last_tokens == sound.last_tokens
    assert lost_s > 10 * sound_s


@pytest.mark.parametrize(("model", "backend"), [("gpt", "cpu"), ("qwen3", "cpu"), ("gpt", "mlx")])
def test_the_check_passes_a_sound_cache_and_catches_one_that_is_dropped(model, backend):
    class Forgets(Generate):
        def forward(self, model, tokens, cache):
            return super().forward(model, tokens, None)

    needs(backend)
    check = ready(Generate, model=model, backend=backend).cache_check()
    assert check.agreeing_tokens == check.tokens >= 12
    with pytest.raises(CheckFailed, match="cached and uncached greedy decoding disagree"):
        ready(Forgets, model=model, backend=backend).track_cache_error()


def test_only_the_long_case_catches_a_cache_that_loses_its_past_on_growing(monkeypatch):
    extend = gpt.LayerCache.extend

    def careless(cache, keys, values):
        if cache.length == cache.capacity:
            cache._store.zero_()
        return extend(cache, keys, values)

    monkeypatch.setattr(gpt.LayerCache, "extend", careless)
    assert ready(Generate).problem() is None
    assert "disagree" in ready(GrowingCache).problem()


@pytest.mark.parametrize("backend", ["cpu", "cuda", "mps", "mlx"])
def test_each_iteration_has_its_own_fixed_seed(backend):
    def texts(**settings):
        workload = ready(Generate, backend=backend, new_tokens=6, prompt="a", **settings)
        return [workload.sample(()) and tuple(workload.last_tokens) for _ in range(3)]

    needs(backend)
    assert texts() == texts(warmup_steps=3)
    assert len(set(texts())) == 3
    assert texts(top_k=1) == texts(temperature=0)


def test_sampling_follows_the_tempered_top_k_distribution():
    cpu = needs("cpu")
    cpu.seed(0)
    logits = torch.tensor([0.0, 1.0, 2.0]).expand(20_000, 1, 3)
    shares = cpu.next_token(logits, 0.5, 2).flatten().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0, 0.119, 0.881], abs=0.01)


def test_logits_that_are_not_finite_raise():
    class Diverged(Generate):
        def make_model(self):
            model = super().make_model()
            model.norm.weight.data[0] = torch.nan
            return model

    with pytest.raises(FloatingPointError):
        ready(Diverged)


@pytest.mark.parametrize(("model", "backend"), [("gpt", "cpu"), ("gpt", "mlx"), ("qwen3", "cpu")])
def test_a_checkpoint_folder_gives_its_latest_step_or_the_one_asked_for(tmp_path, model, backend):
    needs(backend)
    trained, greedy = ready(Train, model=model, warmup_steps=9, batch_size=1), {}
    for step in (9, 10):  # 9 sorts after 10 as text
        trained.save(tmp_path)
        logits = trained._trainer.model(torch.tensor([list(b"ab")]))
        greedy[step] = getattr(logits, "logits", logits)[0, -1].tolist()
        trained.sample(())
    settings = {"checkpoint": str(tmp_path), "backend": backend, "prompt": "ab", "new_tokens": 2}
    for asked, step in ((None, 10), (9, 9)):
        loaded = ready(Generate, step=asked, **settings)
        logits, _ = loaded.forward(loaded._model, loaded.runtime.tokens([list(b"ab")]), None)
        assert logits[0, -1].tolist() == pytest.approx(greedy[step], abs=1e-4)
    with pytest.raises(UserError, match="one of 9, 10"):
        ready(Generate, step=11, **settings)


def test_random_weights_take_only_the_shape_of_a_gpt_checkpoint(tmp_path):
    ready(Train, width=32, batch_size=1).save(tmp_path)
    settings = {"checkpoint": str(tmp_path), "prompt": "ab", "new_tokens": 2}
    saved, drawn = (ready(Generate, random_weights=on, **settings)._model for on in (False, True))
    assert saved.config == drawn.config
    assert not torch.equal(saved.tokens.weight, drawn.tokens.weight)


def engine(step):
    """A workload whose own engine yields what `step(count)` does."""

    class Streams(Generate):
        def stream_tokens(self, model, prompt, count):
            assert prompt == self.encoded_prompt and not torch.is_inference_mode_enabled()
            yield from step(count)

    return Streams


@pytest.mark.parametrize(
    ("token", "sequences"),
    [(7, 1), (torch.tensor(7), 1), ([7, 8, 9], 3), (torch.tensor([[7], [8]]), 2)],
)
def test_the_users_own_engine_is_what_is_timed(monkeypatch, token, sequences):
    def step(count):
        clock.tick(10)
        for _ in range(count):
            yield token
            clock.tick(2)  # also after the last token, which a caller waits for as well

    with work_clock(monkeypatch) as clock:
        workload = ready(engine(step), new_tokens=4, generation_batch_size=sequences)
        sample = workload.sample({"generation_time"})
    assert (sample["first_token_time"], sample["generation_time"]) == (10, 18)
    assert sample["tokens_per_s"] == 4 * sequences / 18
    assert workload.last_tokens == [7] * 4


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda count: [1] * (count - 1), "yielded 3 tokens where 4 were asked for"),
        (lambda count: iter(int, 1), "yielded more tokens where 4 were asked for"),
        (lambda count: [([1], [0])] * count, r"yielded \(\[1\], \[0\]\). Yield a token's id"),
        (lambda count: [[1, 2]] * count, r"set `generation_batch_size` \(now 1\)"),
        (lambda count: ["word"] * count, "yielded 'word'"),
    ],
)
def test_an_engine_that_does_other_work_than_was_asked_is_an_error(step, message):
    with pytest.raises(UserError, match=message):
        ready(engine(step), new_tokens=4)


def test_an_engine_need_not_be_a_module_and_its_memory_counts():
    class Serve(Generation):
        def make_model(self):
            return lambda: torch.zeros(2**18).argmax()

        def stream_tokens(self, model, prompt, count):
            return (model() for _ in range(count))

    class Checked(Generate):
        stream_tokens = Serve.stream_tokens

        def forward(self, model, tokens, cache): ...

    assert measured(Serve, "peak_memory") == pytest.approx(2**20, abs=64)
    assert not callable(Serve.track_cache_error)
    assert Checked.track_cache_error.workload_metric == "cache_error"


@pytest.mark.parametrize("backend", ["cpu", "mlx"])
def test_a_batch_counts_every_sequence_and_the_check_sees_them_mixed_up(backend):
    class MixesUp(Generate):
        def forward(self, model, tokens, cache):
            first = self.runtime.tokens([tokens[0].tolist()] * 3)
            return super().forward(model, tokens if cache else first, cache)

    needs(backend)
    settings = {"backend": backend, "generation_batch_size": 3, "new_tokens": 3, "prompt": "abc"}
    sound = ready(Generate, **settings)
    sample = sound.sample({"generation_time"})
    assert sample["tokens_per_s"] == 9 / sample["generation_time"]
    assert (sound.problem(), sound.cache_check().agreeing_tokens) == (None, 9)
    failed = ready(MixesUp, **settings).sample({"generation_time", "cache_error"})
    assert "disagree" in str(failed["cache_error"]) and failed["generation_time"] > 0


def with_logits(change):
    class Changed(Generate):
        def make_model(self):
            model = super().make_model()
            model.register_forward_hook(lambda module, inputs, logits: change(logits))
            return model

    return ready(Changed, new_tokens=3).sample({"generation_time", "cache_error"})


def test_logits_that_are_zero_or_masked_are_finite_and_keep_their_timings():
    zero = with_logits(torch.zeros_like)
    assert "all zero" in zero["cache_error"].reason and zero["generation_time"] > 0
    masked = with_logits(lambda logits: logits.index_fill(-1, torch.tensor([5]), -torch.inf))
    assert masked["cache_error"] < 1e-5
    last_only = with_logits(lambda logits: logits[:, -1:])
    assert 0 < last_only["cache_error"] < 1e-5


@pytest.mark.parametrize("forgets", [False, True])
def test_the_cache_of_a_model_that_only_the_users_forward_can_call_is_checked(forgets):
    class Summing(torch.nn.Embedding):
        def forward(self, tokens, before):
            return super().forward(tokens).cumsum(1) + before

    class Own(Generation):
        def make_model(self):
            return Summing(256, 256)

        def forward(self, model, tokens, cache):
            logits = model(tokens, 0 if cache is None or forgets else cache)
            return logits, logits[:, -1:]

    error = ready(Own, new_tokens=3).sample({"cache_error"})["cache_error"]
    assert isinstance(error, AssertionError) if forgets else error < 1e-5
