import functools
import inspect
import itertools
import math
import subprocess
import sys

import pytest
import torch

from benchmarks import dtype_parity, generation, guard_cost, train_step
from stepwatch import workloads
from stepwatch.backends import Absent
from stepwatch.errors import UserError
from stepwatch.workloads import Metric, Unknown, Workload, selection
from tests.workloads.support import needs, ready

SUITES = [
    train_step.Train,
    dtype_parity.Parity,
    generation.Generate,
    generation.GrowingCache,
    guard_cost.ShardLayout,
    guard_cost.FiniteGradients,
]


class Echo(Workload):
    metrics = (Metric("cost", "seconds"), Metric("rate", "1/s", derived_from="cost"))
    params = [["small", "full"], ["cpu", "cuda"]]
    param_names = ["preset", "backend"]
    presets = {"small": {"value": 1.0}, "full": {"value": 2.0, "timeout": 900}}
    value = 0.0

    def build(self):
        pass

    def sample(self, wanted):
        return {"cost": self.value, "rate": Unknown("not here")}


def test_importing_workloads_needs_only_the_standard_library():
    code = (
        "import sys, multiprocessing; before = set(sys.modules); import stepwatch.bench.rows; "
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["stepwatch"]


@pytest.mark.parametrize("name", ["TrainStep", "DtypeParity", "Generation", "GuardCost"])
def test_a_base_imported_into_a_suite_is_not_a_benchmark(name):
    assert inspect.isabstract(getattr(workloads, name))


def test_stock_asv_gets_samples_and_a_skip_for_the_unknown():
    echo = ready(Echo, "small", "cpu", iterations=2)
    assert echo.track_cost() == {"samples": [1.0, 1.0], "number": 1}
    assert math.isnan(echo.track_rate())
    assert Echo.track_rate.derived_from == "track_cost"


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_stock_asv_sees_a_non_finite_value_as_a_failure(value):
    with pytest.raises(FloatingPointError, match="cost"):
        ready(Echo, "small", "cpu", value=value).track_cost()


def test_the_version_follows_settings_and_code_but_not_comments_or_judging():
    def version(**members):
        return type("Variant", (Echo,), members).track_cost.version

    class Plain(Echo):
        def build(self):
            self.size = 1

    class Commented(Echo):
        def build(self):
            self.size = 1  # one

    class Edited(Echo):
        def build(self):
            self.size = 2

    assert version() == version(timeout=5, thresholds={"cost": 0.1}, params=[["small"], ["cpu"]])
    assert len({version(), version(seed=1), version(presets={"small": {"value": 3.0}})}) == 3
    assert Plain.track_cost.version == Commented.track_cost.version != Edited.track_cost.version


def test_a_setting_that_an_upgrade_adds_counts_only_where_the_user_sets_it(monkeypatch):
    class Ranks:
        added_later = 1

    def versions():
        classes = [((Echo,), {}), ((Echo,), {"added_later": 1}), ((Echo, Ranks), {})]
        return [type("Mine", *each).track_cost.version for each in classes]

    before = versions()
    monkeypatch.setattr(Workload, "added_later", 2, raising=False)
    assert versions() == before
    assert before[0] != before[1]


def test_a_threshold_makes_a_derived_metric_gate_and_none_drops_one():
    class Strict(Echo):
        thresholds = {"rate": 0.1}
        track_cost = None

    assert Strict.track_cost is None
    assert Strict.track_rate.threshold == 0.1
    assert not hasattr(Strict.track_rate, "derived_from")
    with pytest.raises(UserError, match="cost, rate"):
        type("Typo", (Echo,), {"thresholds": {"cots": 0.1}})


def test_the_environment_chooses_the_preset_and_its_timeout(monkeypatch):
    with pytest.raises(NotImplementedError, match="STEPWATCH_PRESET=full"):
        Echo().setup("full", "cpu")
    monkeypatch.setenv("STEPWATCH_PRESET", "FULL")
    assert ready(Echo, "full", "cpu").value == 2
    assert Echo().timeout == 900
    monkeypatch.setenv("STEPWATCH_PRESET", "ful")
    with pytest.raises(UserError, match="full, small"):
        Echo().setup("small", "cpu")


def test_an_absent_backend_skips_unless_the_environment_names_it(monkeypatch):
    def absent(name):
        raise Absent("no GPU")

    monkeypatch.setattr(selection, "open_backend", absent)
    with pytest.raises(NotImplementedError, match="no GPU"):
        Echo().setup("small", "cuda")
    monkeypatch.setenv("STEPWATCH_BACKENDS", "CUDA, mlx")
    with pytest.raises(UserError, match="asks for cuda, but no GPU"):
        Echo().setup("small", "cuda")
    with pytest.raises(NotImplementedError, match="does not list cpu"):
        Echo().setup("small", "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_every_small_cell_that_runs_here_gives_all_its_metrics(suite):
    names, ran = {metric.name for metric in suite.metrics if suite._offers(metric)}, set()
    # The steps of a parity run are what its tolerances are for. The others only repeat their work.
    fewer = {"iterations": 1} | ({"loss_steps": 2} if suite is train_step.Train else {})
    if suite is generation.Generate:  # while `GrowingCache` needs its tokens to fill the cache
        fewer["new_tokens"] = 4
    for cell in itertools.product(*suite.params):
        try:
            workload = ready(suite, *cell, **fewer)
        except Absent:
            continue
        sample = workload.sample(names)
        workload.teardown(*cell)
        ran.add(workload.backend)
        known = [name for name in names if not isinstance(sample[name], Unknown)]
        assert set(known) >= names - {"peak_memory"}
        assert all(math.isfinite(sample[name]) for name in known)
    assert "cpu" in ran
    primary = suite.metrics[0]
    assert (primary.unit, primary.better, primary.derived_from) == ("seconds", None, None)
    if "mlx" in suite.params[suite.param_names.index("backend")]:
        needs("mlx")
        assert "mlx" in ran


def test_a_classs_own_preset_holds_unless_the_environment_names_one(monkeypatch):
    class Large(Echo):
        preset = "full"

    assert (ready(Large).value, Large().timeout) == (2, 900)
    monkeypatch.setenv("STEPWATCH_PRESET", "small")
    assert ready(Large).value == 1


@pytest.mark.parametrize("wrap", [property, functools.cached_property])
def test_the_version_follows_a_setting_that_is_computed(wrap):
    class One(Echo):
        @wrap
        def size(self):
            return 1

    class Two(Echo):
        @wrap
        def size(self):
            return 2

    assert One.track_cost.version != Two.track_cost.version


def test_a_model_that_turns_tf32_on_has_its_parity_checked_in_float32():
    class Eager(dtype_parity.Parity):
        def make_model(self):
            torch.set_float32_matmul_precision("high")  # as many a model's module does on import
            return super().make_model()

    ready(Eager)
    assert torch.get_float32_matmul_precision() == "highest"
