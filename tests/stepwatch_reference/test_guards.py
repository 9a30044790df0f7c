import collections
import math

import pytest
import torch

from stepwatch_reference import finite_guard, shard_guard
from stepwatch_reference.shard_guard import CachedShardGuard, LayoutError, ShardGuard, Shards
from tests.workloads.support import needs


def manifest_of(parameters, members=4):
    return shard_guard.finalize(shard_guard.build_records(parameters, members), members)


@pytest.fixture
def shards():
    parameters = [torch.nn.Parameter(torch.zeros(2, 3)) for _ in range(3)]
    return Shards(manifest_of(parameters), parameters, member=1)


FAULTS = {
    "replaced": lambda s: s.parameters.__setitem__(1, s.parameters[1].clone()),
    "reshaped": lambda s: setattr(s.parameters[1], "data", torch.zeros(3, 2)),
    "cast": lambda s: setattr(s.parameters[1], "data", torch.zeros(2, 3).half()),
    "moved": lambda s: s.parameters.reverse(),
    "removed": lambda s: s.parameters.pop(),
    "swapped": lambda s: setattr(s, "manifest", manifest_of(s.parameters, members=8)),
}


@pytest.mark.parametrize("form", [ShardGuard, CachedShardGuard])
@pytest.mark.parametrize("sequence", ["unscoped_step", "scoped_step"])
@pytest.mark.parametrize("fault", FAULTS)
def test_both_forms_catch_a_changed_layout(shards, form, sequence, fault):
    step = getattr(form(shards), sequence)
    shards.parameters[0].data.add_(1)  # an update is no change of layout
    step()
    FAULTS[fault](shards)
    with pytest.raises(LayoutError, match=fault):
        step()


@pytest.mark.parametrize(
    ("form", "sequence", "expected"),
    [
        (ShardGuard, "unscoped_step", {"walk": 2}),
        (ShardGuard, "scoped_step", {"walk": 7, "digest_of": 2}),
        (CachedShardGuard, "unscoped_step", {}),
        (CachedShardGuard, "scoped_step", {}),
    ],
)
def test_a_step_makes_its_stated_passes_and_digests(shards, monkeypatch, form, sequence, expected):
    guard, calls = form(shards), collections.Counter()
    for name in ("walk", "digest_of"):
        real = getattr(shard_guard, name)
        monkeypatch.setattr(
            shard_guard, name, lambda *a, n=name, f=real: calls.update([n]) or f(*a)
        )
    getattr(guard, sequence)()
    assert calls == expected


def test_shards_that_overlap_are_refused(shards):
    records = list(shards.manifest.records)
    records[-1] = records[-1]._replace(first_row=0)
    with pytest.raises(LayoutError, match="overlap"):
        shard_guard.finalize(records, 4)


@pytest.mark.parametrize("backend", ["cpu", "mlx"])
@pytest.mark.parametrize("form", ["check_each", "check_fused"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_both_finite_checks_name_the_bad_gradient_and_pass_huge_ones(backend, form, bad):
    runtime, checks = needs(backend), finite_guard
    if backend == "mlx":
        from stepwatch_reference import finite_guard_mlx as checks
    gradients = runtime.to_device([torch.full((2,), 3e38), torch.tensor([1.0, bad])])
    getattr(checks, form)(gradients[:1])
    with pytest.raises(FloatingPointError, match="gradient 1"):
        getattr(checks, form)(gradients)
