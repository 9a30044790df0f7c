"""With the real Dynamo. Inductor is slow, so only `test_in_commands.py` runs it."""

import functools
import inspect
import json

import pytest
import torch
from torch._inductor import codecache
from torch._inductor.runtime.autotune_cache import AutotuneCache
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir
from transformers import AutoConfig, AutoModelForCausalLM

from stepwatch.environments.caches import share_autotuning
from stepwatch.errors import UserError
from stepwatch.stats.paired.estimate import Pair
from stepwatch.stats.paired.verdict import Criteria, Verdict, judge
from stepwatch.workloads import Generation, Inference, TrainStep
from stepwatch.workloads.compiling.causal import keep_causal_attention
from stepwatch.workloads.compiling.cold import ColdCache
from stepwatch.workloads.reference.train import Train
from tests.workloads.support import measured, ready

COUNTS = {"graph_breaks", "recompiles"}


def branch(x):
    if x.sum() > -1e9:
        x = x * 2
    return x + x.sum().item() * 0


class Network(torch.nn.Linear):
    variant, label = "plain", ""

    def forward(self, x):
        x = x @ self.weight.T
        if self.variant == "breaks":
            return branch(x)
        if self.variant == "breaks deeper":
            return self.through_layers(x)
        return x * len(self.label) if self.variant == "recompiles" else x

    def through_layers(self, x):
        for _ in range(2):
            x = branch(x.sin())
        return x


class Compiled(TrainStep):
    compile, variant, loss_steps = True, "plain", 3

    def make_model(self):
        self.network = Network(8, 8, bias=False)
        self.network.variant = self.variant
        return self.network

    def make_batch(self, index):
        self.network.label = "x" * index
        return torch.randn(2 + index % 3 if self.variant == "ragged" else 2, 8)

    def loss(self, model, batch):
        return model(batch).square().mean()


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    kept = []

    def keep(graph, inputs):
        kept.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=keep))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    return kept


def figures(kind, wanted=COUNTS, **settings):
    workload = ready(kind, **settings)
    try:
        return workload.sample(wanted)
    finally:
        workload.teardown()


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return __file__, first + next(i for i, line in enumerate(lines) if text in line)


def test_the_compiled_model_is_the_one_that_trains(graphs):
    found = figures(Compiled, {"loss", "compile_time", *COUNTS})
    assert graphs
    assert found["loss"] == pytest.approx(measured(Compiled, "loss", compile=False))
    assert found["graph_breaks"] == found["recompiles"] == 0 < found["compile_time"]


@pytest.mark.parametrize("variant", ["breaks", "breaks deeper"])
def test_a_graph_break_counts_once_however_deep_it_lies(graphs, variant):
    breaks = figures(Compiled, variant=variant)["graph_breaks"]
    assert breaks == 2
    assert {site.what: site.stack[-1] for site in breaks.sites} == {
        "graph break: branch on a tensor's value": line_of(branch, "if x.sum()"),
        "graph break: Tensor.item()": line_of(branch, ".item()"),
    }


def test_a_size_that_varies_is_no_recompilation_after_warm_up(graphs):
    assert figures(Compiled, variant="ragged", warmup_steps=1)["recompiles"] == 0
    assert len(graphs) == 2


@pytest.mark.parametrize(("warmup_steps", "count"), [(2, 2), (6, 1)])
def test_recompiling_in_every_step_shows_even_once_dynamo_has_given_up(graphs, warmup_steps, count):
    with torch._dynamo.config.patch(recompile_limit=3):
        found = figures(Compiled, variant="recompiles", warmup_steps=warmup_steps)["recompiles"]
    assert found == count
    for site in found.sites:
        assert site.what.startswith("recompiled, as this guard failed: self.label == 'x")
        assert site.stack[-1] == line_of(Network.forward, "len(self.label)")


def test_the_metrics_are_offered_wherever_something_compiles(graphs):
    class Eager(Compiled):
        compile = False

    class ByHand(Eager):
        def make_model(self):
            return torch.compile(super().make_model())

    class InTheProject(Eager):
        compiles_itself = True

    assert not callable(Eager.track_graph_breaks)
    assert callable(InTheProject.track_recompiles) and callable(ByHand.track_compile_time)
    assert figures(ByHand, variant="breaks")["graph_breaks"] == 2


class Classify(Inference):
    dtype = "bfloat16"  # so that `output` compiles the model again, in float32

    def make_model(self):
        network = Network(8, 8, bias=False)
        network.variant = "breaks"
        return torch.compile(network)

    def make_inputs(self):
        return torch.randn(2, 8)


class Serve(Generation):
    new_tokens, requests = 1, 0

    def make_model(self):
        self.network = Network(8, 8, bias=False)
        self.network.variant = "recompiles"
        return torch.compile(self.network)

    def stream_tokens(self, model, prompt, count):
        self.requests += 1
        self.network.label = "x" * min(self.requests, 4)
        yield model(torch.ones(1, 8)).argmax()


@pytest.mark.parametrize(("kind", "counts"), [(Classify, [2, 0]), (Serve, [0, 2])])
def test_inference_and_generation_count_what_they_compile(graphs, kind, counts):
    wanted = {"compile_time", *COUNTS} | ({"output"} if kind is Classify else set())
    workload = kind(backend="cpu")
    workload.setup()
    try:
        workload._warm_up_for(wanted)
        found = workload.sample(wanted)
    finally:
        workload.teardown()
    assert [found["graph_breaks"], found["recompiles"]] == counts
    assert found["compile_time"] > 0
    assert callable(kind.track_graph_breaks)
    assert not callable(getattr(kind.__base__, "track_graph_breaks", None))


def test_an_unknown_mode_is_refused():
    with pytest.raises(UserError, match=r"compile cannot be 'fast'.*max-autotune"):
        figures(Compiled, compile="fast")


def test_compiled_qwen3_keeps_causal_flash_attention(graphs):
    settings = {"model": "qwen3", "layers": 1, "loss_steps": 2, "warmup_steps": 1}
    loss = figures(Train, {"loss"}, compile=True, **settings)["loss"]
    (call,) = (n for g in graphs for n in g.graph.nodes if "scaled_dot_product" in str(n.target))
    assert (call.kwargs["attn_mask"], call.kwargs["is_causal"]) == (None, True)
    assert loss == pytest.approx(measured(Train, "loss", **settings))


def test_a_model_with_a_sliding_window_keeps_its_mask():
    config = AutoConfig.for_model("mistral", num_hidden_layers=1, sliding_window=4)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    keep_causal_attention(model)
    assert model.config._attn_implementation == "sdpa"


def tune(folder, pick):
    """Leaves Inductor's own files, as if it had timed a matmul and a Triton kernel."""
    with temporary_cache_dir(str(folder)):
        codecache.LocalCache().set_value("pad mm", value=pick)
        codecache.LocalCache().set_value(f"only {folder.name}", value=pick)
    (folder / "fxgraph").mkdir()
    (folder / "fxgraph" / "graph").write_text(pick)
    cache, key = AutotuneCache.create({}, str(folder / "ab" / "cabc.py"), "hash").local_cache
    cache.put(key, {"XBLOCK": pick})


def picks(folder):
    with temporary_cache_dir(str(folder)):
        matmuls = codecache.LocalCache().get_local_cache()
    return matmuls, [json.loads(path.read_text()) for path in folder.glob("ab/*.best_config")]


def test_both_sides_get_one_draw_of_autotuning_and_keep_their_graphs_apart(tmp_path):
    base, head = tmp_path / "base", tmp_path / "head"
    tune(base, "a")
    tune(head, "b")
    sides = [{"TORCHINDUCTOR_CACHE_DIR": str(folder)} for folder in (base, head)]
    share_autotuning(*sides)
    both = ({"pad mm": "a", "only base": "a", "only head": "b"}, [{"XBLOCK": "a"}])
    assert picks(base) == picks(head) == both
    assert (base / "fxgraph").exists() and not (head / "fxgraph").exists()
    (head / "fxgraph").mkdir()
    share_autotuning(*sides)
    assert (head / "fxgraph").exists()  # compiled again, with the shared picks


@pytest.mark.parametrize(("pick", "graph_is_kept"), [("a", True), ("b", False)])
def test_a_cold_compilation_is_handed_on_unless_it_drew_other_luck(tmp_path, pick, graph_is_kept):
    with temporary_cache_dir(str(tmp_path)):
        codecache.LocalCache().set_value("pad mm", value="a")
        cold = ColdCache()
        assert codecache.LocalCache().lookup("pad mm") is None
        (fresh,) = tmp_path.glob("cold-*")
        tune(fresh, pick)
        cold.merge_back()
        cold.close()
    assert picks(tmp_path)[0]["pad mm"] == "a"
    assert (tmp_path / "fxgraph" / "graph").exists() == graph_is_kept
    assert not fresh.exists()


def test_compile_time_is_taken_again_only_where_it_seems_to_have_moved():
    criteria = Criteria(threshold=0.25, tolerance=1.0, timed="apart", costly=True)
    assert judge([Pair(20, 23)], criteria).need == 0
    assert judge([Pair(20, 23)], criteria).verdict is Verdict.UNCHANGED
    assert judge([Pair(20, 40)], criteria).verdict is Verdict.INCONCLUSIVE
    assert judge([Pair(20, 40), Pair(21, 20), Pair(22, 19)], criteria).verdict is Verdict.UNCHANGED
    assert judge([Pair(20, 40), Pair(21, 41), Pair(19, 42)], criteria).verdict is Verdict.REGRESSED
