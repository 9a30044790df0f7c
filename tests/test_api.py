import subprocess
import sys
from pathlib import Path

import pytest

import stepwatch


def test_the_workloads_need_only_the_standard_library():
    code = (
        f"import sys; sys.path.insert(0, {str(Path(stepwatch.__file__).parents[1])!r})\n"
        "from stepwatch import DtypeParity, Generation, GuardCost, TrainStep, UserError"
    )
    subprocess.run([sys.executable, "-I", "-S", "-c", code], check=True)


def test_every_public_name_exists_and_no_other():
    assert [getattr(stepwatch, name).__name__ for name in stepwatch.__all__] == stepwatch.__all__
    assert set(stepwatch.__all__) <= set(dir(stepwatch))
    assert not hasattr(stepwatch, "Path")


@pytest.mark.quick
def test_compare_returns_typed_results_and_prints_nothing(repo, capfd):
    suite = "import size\ndef track_size(): return size.N\ndef track_other(): return 1"
    old = repo.commit({"size.py": "N = 100", "benchmarks/a.py": suite})
    new = repo.commit({"size.py": "N = 104"})

    comparison = stepwatch.compare(old, new, bench="size", config=repo.path / "asv.conf.json")
    (result,) = comparison.results
    assert isinstance(comparison, stepwatch.Comparison) and isinstance(result, stepwatch.Result)
    assert (result.verdict, result.ratio) == (stepwatch.Verdict.REGRESSED, 1.04)
    assert comparison.exit_code == 1
    assert stepwatch.compare(old, new, threshold="5%", config=repo.path).exit_code == 0
    assert capfd.readouterr() == ("", "")


def test_bad_arguments_and_measuring_nothing_raise(repo):
    repo.commit({"benchmarks/a.py": "def setup(): raise NotImplementedError\ndef time_a(): pass"})
    with pytest.raises(stepwatch.UserError, match="threshold: 5 could mean"):
        stepwatch.compare(threshold=5, config=repo.path)
    with pytest.raises(stepwatch.UserError, match="jobs is 0"):
        stepwatch.compare(jobs=0, config=repo.path)
    with pytest.raises(stepwatch.UserError, match="skipped"):
        stepwatch.compare(config=repo.path)
