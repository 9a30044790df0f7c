"""Workloads as users write them. They are listed for their versions, and never run.

Releases have recorded those versions, so add classes and never edit one. A version hashes
`ast.unparse` of each method: keep to syntax that every Python unparses alike, so no f-strings,
lambdas, tuple targets or docstrings of several lines.
"""

import functools

import stepwatch
from stepwatch.workloads import (
    DtypeParity,
    Generation,
    GuardCost,
    Metric,
    TrainStep,
    Unknown,
    Workload,
    training_flops_per_token,
)


def network(*sizes):
    raise NotImplementedError


class Plain(stepwatch.TrainStep):
    vocab_size = 256

    def make_model(self):
        return network(self.vocab_size)


class Child(Plain):
    batch_size = 8

    def make_model(self):
        """A docstring counts as code."""
        return super().make_model()  # and a comment does not


class Grandchild(Child):
    sequence_length = 128


class EveryMethod(TrainStep):
    dtype = "bfloat16"
    autocast = False
    tf32 = True
    compile = True
    accumulation_steps = 2
    learning_rate = 3e-4
    clip_norm = None
    loss_steps = 10
    seed = 7
    threads = 2

    def make_model(self):
        return network()

    def make_batch(self, index):
        return network(index, self.batch_size)

    def loss(self, model, batch):
        return model(batch).mean()

    def make_optimizer(self, model):
        return network(model, self.learning_rate)

    def tokens_per_batch(self):
        return 512

    def flops_per_token(self, model):
        return training_flops_per_token(1000, 2, 4, 16, self.sequence_length)


class Sizes:
    width = 64

    def make_model(self):
        return network(self.width)


class Tagged:
    tag = "baseline"

    def describe(self):
        return self.tag


class MixinBefore(Sizes, TrainStep):
    vocab_size = 256


class MixinAfter(Plain, Tagged):
    pass


class MixinsAround(Sizes, TrainStep, Tagged):
    vocab_size = 256


class ShadowedMixin(Plain, Sizes):
    pass


class Presets(Plain):
    params = [["gpt", "moe"], ["small", "full"], ["cpu", "cuda"]]
    param_names = ["model", "preset", "backend"]
    presets = {
        "small": {"batch_size": 2},
        "full": {"batch_size": 32, "timeout": 900},
        "moe/full": {"batch_size": 16},
        "cuda/full": {"tf32": True},
    }


class Descriptors(Plain):
    @property
    def sequence_length(self):
        return 2 * self.batch_size

    @functools.cached_property
    def shapes(self):
        return [self.batch_size, self.sequence_length]

    @staticmethod
    def scale(value):
        return value / 2

    @classmethod
    def title(cls):
        return cls.__name__

    def _private(self):
        return 1


class OnlyJudgedDifferently(Plain):
    thresholds = {"loss": 0.01, "tokens_per_s": 0.05}
    one_at_a_time = True
    timeout = 600
    track_parameters = None
    _private = 1

    def skip_reason(self):
        return None


class Bumped(Plain):
    version = 2


class EveryKindOfValue(Plain):
    betas = (0.9, 0.95)
    layers = [2, 4]
    frozen = {"embedding", "head"}
    options = {"fused": True, "nested": {"depth": 1}}
    marker = b"\x00"
    sentinel = object()
    activation = network


# A later release may take these names for settings of its own. A user's value must still count,
# even where it equals the new default.
class OwnWorldSize(Plain):
    world_size = 8


class OwnWorldSizeOfOne(Plain):
    world_size = 1


class OwnParallel(Plain):
    parallel = "fsdp"


class OwnParallelOfNone(Plain):
    parallel = None


class Cluster:
    world_size = 4
    parallel = "ddp"
    rank = 0
    device = "cuda:0"


class FutureNamesBefore(Cluster, Plain):
    pass


class FutureNamesAfter(Plain, Cluster):
    pass


class FutureNamesAsMethods(Plain):
    @property
    def world_size(self):
        return 2

    def parallel(self, model):
        return model


class Parity(DtypeParity):
    vocab_size = 128

    def make_model(self):
        return network(self.vocab_size)


class ParityOnMlx(Parity, Cluster):
    tolerances = {"bf16": (0.01, 0.05)}

    def make_mlx_model(self):
        return network(self.vocab_size)


class Decoding(Generation):
    def make_model(self):
        return network()


class OwnCache(Sizes, Generation, Cluster):
    prompt = "Once upon a time"
    new_tokens = 8
    temperature = 0
    cache_tolerance = 0.01

    def forward(self, model, tokens, cache):
        return model(tokens, cache)

    def encode(self, text):
        return [ord(letter) for letter in text]

    def decode(self, tokens):
        return "".join(map(chr, tokens))


class Guard(GuardCost):
    def build(self):
        self.model = network()

    def step(self, guard):
        guard(self.model())

    def guard(self, gradients):
        assert gradients.isfinite().all()


class CachedGuard(Guard, Cluster):
    minimum_reduction = 10

    def cached_guard(self, gradients):
        assert gradients.sum().isfinite()


class Loading(Workload):
    metrics = (
        Metric("load_time", "seconds"),
        Metric("rows_per_s", "rows/s", better="higher", derived_from="load_time"),
        Metric("rows", "rows", "same", 0.01, 1, deterministic=True),
    )
    rows = 1000

    def build(self):
        self.data = list(range(self.rows))

    def sample(self, wanted):
        seconds = self.runtime.seconds(self.data.copy)
        return {"load_time": seconds, "rows_per_s": Unknown("not counted"), "rows": self.rows}


class ShardedLoading(Loading):
    world_size = 2

    def warm_up(self):
        self.sample(())

    def track_shards(self):
        return self.world_size
