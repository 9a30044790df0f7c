import json

import pytest

from stepwatch.config.project import load_config
from stepwatch.doctor.configuration import check_configuration
from stepwatch.doctor.devices import check_versions
from stepwatch.doctor.noise import check_kernel, judge_spread
from stepwatch.doctor.suite import check_suite
from stepwatch.environments.interpreter import Interpreter
from stepwatch.measure.session import SessionOptions
from stepwatch.progress import Progress
from tests.repos import CONFIG, run_module


def suite_checks(repo):
    checks = check_suite(load_config(repo.path), SessionOptions(), Progress())
    return "\n".join(f"{check.level}: {check.text} {check.fix}" for check in checks)


def test_a_sound_project_shows_its_devices_and_whose_code_is_measured(repo):
    # The host has a `numpy` too.
    suite = "import numpy\ndef time_a(): pass"
    repo.commit({"src/numpy/__init__.py": "", "benchmarks/a.py": suite})
    done = repo.stepwatch("doctor", cwd=repo.path / "src")
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("✓ cpu: ", "asv 0.6", "✓ 1 benchmark in", "a fixed loop spreads", "\n0 faults"):
        assert line in done.stdout
    assert "each commit's own src/numpy/__init__.py, and not the copy at /" in done.stdout


def test_a_bad_configuration_is_a_fault_and_the_other_checks_still_run(repo, tmp_path):
    repo.configure(stepwatch={"treshold": 0.1})
    (tmp_path / "torch.py").write_text("raise ImportError('libtorch is damaged')")
    (tmp_path / "mlx.py").write_text("")
    done = repo.stepwatch("doctor", env={"STEPWATCH_BACKENDS": "CPU", "PYTHONPATH": str(tmp_path)})
    assert done.returncode == 2
    assert "✗ cpu: a first operation on cpu failed: libtorch is damaged" in done.stdout
    assert 'Did you mean "threshold"?' in done.stdout
    assert "\nNoise\n" in done.stdout and "\n2 faults" in done.stdout


def test_a_driver_that_kills_python_is_reported_and_no_project_is_needed(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "torch.py").write_text("import os; os._exit(9)")
    done = run_module("stepwatch", "doctor", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert "ended Python with code 9" in done.stdout
    assert "Fix: Run `stepwatch init`." in done.stdout
    assert "\n1 fault," in done.stdout


def test_faults_in_the_suite_are_named_with_their_fixes(repo):
    repo.commit(
        {
            "benchmarks/needs.py": "import no_such_library",
            "benchmarks/raises.py": "\n1 / 0",
            "benchmarks/vague.py": "def time_a(): pass\ntime_a.threshold = 5",
        }
    )
    found = suite_checks(repo)
    assert "fault: Suite module needs cannot be imported" in found and "Install it" in found
    assert f"See {repo.path}/benchmarks/raises.py:2." in found
    assert "fault: benchmark vague.time_a.threshold: 5 could mean 5% or 500%" in found


def test_an_installed_copy_that_both_sides_would_share_is_a_fault(repo):
    repo.configure(stepwatch={"rules": [{"match": "time_a"}, {"match": "tiem"}]})
    suite = "import json5\ndef time_a(): pass"
    repo.commit({"python/json5/__init__.py": "", "benchmarks/a.py": suite})
    found = suite_checks(repo)
    assert "fault: `import json5` gets /" in found and "and not python/json5" in found
    assert "'tiem' matches no benchmark" in found and "'time_a' matches" not in found


@pytest.mark.parametrize(
    ("changes", "level", "text"),
    [
        ({"plugins": ["stepwatch.asv_plugin"]}, "warning", "leading dot"),
        ({"benchmarks_dir": "x"}, "warning", 'Did you mean "benchmark_dir"?'),
        ({"start": "v1"}, "warning", 'Move it into "stepwatch"'),
        ({"html_dir": "site"}, "warning", "git does not ignore site"),
        ({"branches": ["trunk"]}, "fault", "found no main branch"),
        ({"stepwatch": {"start": "v9"}}, "fault", "names no commit"),
        (b'{"repo": "x", ' + json.dumps(CONFIG)[1:].encode(), "warning", "only the last"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_each_mistake_in_the_configuration_is_found(repo, changes, level, text):
    repo.commit()
    if isinstance(changes, bytes):
        (repo.path / "asv.conf.json").write_bytes(changes)
    else:
        repo.configure(**changes)
    (check,) = [c for c in check_configuration(load_config(repo.path)) if c.level != "fine"]
    assert check.level == level
    assert text in f"{check.text} {check.fix}"


def test_a_byte_order_mark_is_no_fault_since_stock_asv_takes_it(repo):
    repo.commit()
    clean = list(check_configuration(load_config(repo.path)))
    (repo.path / "asv.conf.json").write_text(json.dumps(CONFIG), encoding="utf-8-sig")
    assert "No results" in run_module("asv", "show", cwd=repo.path).stdout
    assert list(check_configuration(load_config(repo.path))) == clean


@pytest.mark.parametrize(
    ("name", "quiet", "noisy", "fix"),
    [
        ("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", "performance", "powersave", "-g"),
        ("sys/devices/system/cpu/intel_pstate/no_turbo", "1", "0", "echo 1"),
        ("sys/devices/system/cpu/cpufreq/boost", "0", "1", "echo 0"),
        ("sys/fs/cgroup/cpu.max", "max 100000", "150000 100000", "whole cores"),
        ("proc/cpuinfo", "flags: fpu", "flags: fpu hypervisor", "dedicated"),
    ],
)
def test_each_source_of_noise_comes_with_its_fix(tmp_path, name, quiet, noisy, fix):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(f"{quiet}\n")
    assert not list(check_kernel(tmp_path))
    (tmp_path / name).write_text(f"{noisy}\n")
    (check,) = check_kernel(tmp_path)
    assert fix in check.fix


def test_scattered_times_are_a_warning_and_one_outlier_is_not():
    assert judge_spread([1.0] * 30 + [5.0]).level == "fine"
    assert judge_spread([1.0, 1.2] * 15).level == "warning"


def test_a_library_that_is_too_old_is_named_with_its_minimum(tmp_path):
    for name, version in (("torch", "2.4.1+cu121"), ("transformers", "4.51.0.dev0")):
        (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}")
    python = Interpreter("python", "", "3.9.2", (), "", (str(tmp_path),))
    assert [check.text for check in check_versions(python) if check.level == "warning"] == [
        "Workloads and scripts need Python 3.10 or later.",
        "Workloads and scripts need torch 2.5 or later.",
    ]
