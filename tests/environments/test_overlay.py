"""The overlay: whose code a benchmark imports, under stepwatch and under stock asv."""

import shutil
import site
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from stepwatch.config.project import load_config
from stepwatch.environments.asv_env import AsvEnvironment
from tests.repos import Repo, run_module

SUITE = """
    import importlib.util, pathlib, sys
    root = pathlib.Path(__file__).parents[1]
    sys.path[:0] = [str(root), str(root / "src"), str(root / "tools")]
    import helper, subject
    def track_size(): return subject.SIZE + helper.SIZE
    def track_sees_newer(): return int(importlib.util.find_spec("newer") is not None)
    track_size.deterministic = track_sees_newer.deterministic = True
"""
PYPROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "subject"
    version = "1"
"""
EXTENSION = """
    #include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native"};
    PyMODINIT_FUNC PyInit_native(void) {
        PyObject *made = PyModule_Create(&module);
        PyModule_AddIntConstant(made, "SIZE", %s);
        return made;
    }
"""


def values(done, name):
    return done.rows[name]["base"], done.rows[name]["head"]


def make_venv(folder, borrow=True):
    """A Python that the test may install into. It borrows this one's packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    if borrow:
        lines = (f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages())
        (packages / "borrowed.pth").write_text("".join(lines))
    return folder / "bin/python", packages


def pip_install(python, *arguments):
    flags = ("--no-deps", "--no-build-isolation", "--no-index")
    done = run_module("pip", "install", *flags, *arguments, python=python)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("module", ["subject.py", "src/subject/__init__.py"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_commit_wins_over_a_suite_that_edits_sys_path(tmp_path, module, method):
    repo = Repo(tmp_path / "mon projet é")
    base = repo.commit({module: "SIZE = 1", "tools/helper.py": "SIZE = 10", "profile.py": "1 / 0"})
    head = repo.commit({module: "SIZE = 2", "tools/helper.py": "SIZE = 20"})
    repo.write({module: "SIZE = 3", "newer.py": "", "benchmarks/s.py": SUITE})
    done = repo.compare(base, head, "--launch-method", method)
    assert values(done, "s.track_size") == (11, 22)
    assert values(done, "s.track_sees_newer") == (0, 0)


@pytest.fixture(scope="module")
def another_editable(tmp_path_factory):
    """A folder of packages that holds the editable install of another project."""
    neighbour = Repo(tmp_path_factory.mktemp("neighbour"))
    neighbour.write(
        {"pyproject.toml": PYPROJECT.replace("subject", "other"), "src/neighbour.py": "SIZE = 10"}
    )
    python, packages = make_venv(neighbour.path / ".venv")
    pip_install(python, "-e", neighbour.path)
    return packages


@pytest.mark.parametrize("kind", ["editable", "editable by finder", "copied"])
def test_the_commit_wins_over_an_install_and_other_editables_stay(repo, another_editable, kind):
    folder = "" if kind == "editable by finder" else "src/"
    listed = '    [tool.setuptools]\n    py-modules = ["subject", "newer"]\n' * (not folder)
    suite = """
        import importlib.util
        import neighbour, subject
        def track_size(): return subject.SIZE + neighbour.SIZE
        def track_sees_newer(): return int(importlib.util.find_spec("newer") is not None)
        track_size.deterministic = track_sees_newer.deterministic = True
    """
    base = repo.commit({"pyproject.toml": PYPROJECT + listed, f"{folder}subject.py": "SIZE = 1"})
    head = repo.commit({f"{folder}subject.py": "SIZE = 2"})
    repo.write(
        {f"{folder}subject.py": "SIZE = 3", f"{folder}newer.py": "", "benchmarks/s.py": suite}
    )
    python, packages = make_venv(repo.path / ".venv")
    shutil.copytree(another_editable, packages, dirs_exist_ok=True)
    pip_install(python, *["-e"] * (kind != "copied"), repo.path)

    for method in ("fork", "spawn"):
        done = repo.compare(base, head, "--launch-method", method, python=python)
        assert values(done, "s.track_size") == (11, 12)
        assert values(done, "s.track_sees_newer") == (0, 0)


def test_code_that_is_loaded_by_its_path_is_the_commits_too(repo):
    suite = """
        import importlib.util, pathlib, runpy, subprocess, sys
        script = pathlib.Path(__file__).parents[1] / "env" / "train.py"
        def track_run_path(): return runpy.run_path(script)["SIZE"]
        def track_script(): return int(subprocess.check_output([sys.executable, "-u", script, "x"]))
        def track_spec():
            spec = importlib.util.spec_from_file_location("train", script)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            return module.SIZE
    """
    repo.configure(env_dir="env")  # asv's default, and here also a folder of the project
    repo.commit({"env/train.py": "print(SIZE := 1)", "benchmarks/s.py": suite})
    repo.write({"env/train.py": "print(SIZE := 2)"})
    done = repo.compare()
    assert [values(done, name) for name in done.rows] == [(1, 2)] * 3


def test_a_package_is_built_without_its_dependencies_and_a_failed_build_is_broken(repo):
    setup = """
        from setuptools import Extension, setup
        setup(packages=["subject"], ext_modules=[Extension("subject.native", ["native.c"])])
    """
    files = {
        "pyproject.toml": PYPROJECT + '    dependencies = ["torch==0.0.1"]\n',
        "setup.py": setup,
        "subject/__init__.py": "from .native import SIZE",
        "benchmarks/s.py": SUITE.replace("helper, ", "").replace(" + helper.SIZE", ""),
    }
    repo.commit(files | {"native.c": EXTENSION % 1})
    repo.write({"native.c": EXTENSION % 2})
    assert values(repo.compare(), "s.track_size") == (1, 2)

    repo.write({"native.c": EXTENSION % "undeclared_name"})
    done = repo.compare()
    assert (done.returncode, done.verdicts["s.track_size"]) == (1, "broken")
    assert "undeclared_name" in done.rows["s.track_size"]["output"]


def test_ignored_data_is_linked_and_each_side_has_its_own_compile_cache(repo):
    suite = """
        import os, pathlib
        import lib
        data = pathlib.Path(lib.__file__).with_name("data")
        def track_data():
            return int((data / "big.bin").read_text() + (data / "code.txt").read_text())
        def track_weights(): return len(list(data.with_name("weights").iterdir()))
        def track_cache():
            cache = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
            cache.mkdir(exist_ok=True)
            (cache / lib.SIDE).touch()
            return len(list(cache.iterdir()))
        def track_path_length(): return len(lib.__file__) + len(os.getcwd())
    """
    repo.configure(stepwatch={"link": ["data", "weights"]})
    repo.write({".gitignore": ".asv\n*.bin\nweights\n", "data/big.bin": "7", "weights/w": ""})
    repo.commit({"lib.py": "SIDE = 'a'", "data/code.txt": "1", "benchmarks/s.py": suite})
    repo.commit({"lib.py": "SIDE = 'b'", "data/code.txt": "2"})
    done = repo.compare("HEAD~1")
    assert values(done, "s.track_data") == (71, 72)
    assert values(done, "s.track_weights") == values(done, "s.track_cache") == (1, 1)
    assert done.rows["s.track_path_length"]["ratio"] == 1


def test_linked_data_need_not_be_ignored_and_holds_none_of_heads_code(repo):
    suite = """
        import os, lib
        from data import loader
        def track_loader(): return loader.SIZE
        def track_files():
            folders = (os.path.dirname(lib.__file__) + name for name in ("/weights", "/data"))
            names = (name for each in folders for _, _, own in os.walk(each) for name in own)
            return sum(".py" not in name for name in names)
    """
    repo.write({".gitignore": ".asv\n*.bin\n"})
    code = {"lib.py": "", "data/loader.py": "SIZE = 1", "benchmarks/s.py": suite}
    repo.commit(code | {"weights/.gitkeep": ""})
    repo.git("rm", "--cached", "weights/.gitkeep")
    (repo.path / "data/loader.py").unlink()
    data = ["weights/config.json", "weights/w.bin", "data/a/train.csv", "data/a/x.bin"]
    repo.write(dict.fromkeys(data, "") | {"data/loader/__init__.py": "SIZE = 2"})
    done = repo.compare("--link", "weights", "--link", "data")
    assert (values(done, "s.track_files"), values(done, "s.track_loader")) == ((5, 5), (1, 2))


def test_the_stopwatch_never_changes_sides_and_base_may_have_another_python(repo, tmp_path):
    suite = """
        import importlib.util
        from stepwatch.workloads import TrainStep
        def track_has_library(): return int(importlib.util.find_spec("old_library") is not None)
        track_has_library.deterministic = True
    """
    repo.commit({"src/stepwatch/__init__.py": "raise SystemExit", "benchmarks/s.py": suite})
    repo.commit({"lib.py": ""})
    python, packages = make_venv(tmp_path / "old", borrow=False)
    (packages / "old_library.py").touch()
    done = repo.compare("HEAD~1", "--base-python", python)
    assert values(done, "s.track_has_library") == (1, 0)
    assert "numpy" not in done.report["base_versions"]
    (note,) = done.report["notes"]
    assert note.startswith("Packages that differ: ")
    assert values(repo.compare("HEAD~1"), "s.track_has_library") == (0, 0)


def test_a_library_that_imports_the_code_under_test_is_not_preloaded(repo):
    """sympy imports mpmath, which here is the project."""
    suite = """
        import sys
        try:
            import sympy
        except Exception:
            pass
        import mpmath
        def track_size(): return mpmath.SIZE
    """
    real = "import site\n__path__ = [f'{p}/mpmath' for p in site.getsitepackages()]\n"
    real += "exec(open(__path__[0] + '/__init__.py').read())\n"
    repo.commit({"mpmath/__init__.py": real + "SIZE = 1", "benchmarks/s.py": suite})
    repo.commit({"mpmath/__init__.py": real + "SIZE = 2"})
    assert values(repo.compare("HEAD~1"), "s.track_size") == (1, 2)


def test_stock_asv_measures_each_commit_through_the_overlay(repo):
    repo.commit({"subject.py": "SIZE = 1", "tools/helper.py": "SIZE = 10"})
    repo.commit({"subject.py": "SIZE = 90"})
    repo.write({"subject.py": "SIZE = 5", "benchmarks/s.py": SUITE})
    done = repo.asv("continuous", "HEAD~1", "HEAD")
    (row,) = (line for line in done.stdout.splitlines() if line.startswith("| +"))
    assert [cell.strip() for cell in row.split("|")[2:6]] == ["11", "100", "9.09", "s.track_size"]


def test_asvs_own_virtualenv_works_too(tmp_path):
    """pip is given stand-ins for asv's base requirements, so that it needs no index."""
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    for name in ("wheel", "build", "asv_runner", "pympler"):
        with zipfile.ZipFile(wheels / f"{name}-99-py3-none-any.whl", "w") as wheel:
            info = f"{name}-99.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 99")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
    copy = "import shutil, site; shutil.copy('lib.py', site.getsitepackages()[0])"
    repo = Repo(
        tmp_path / "project",
        environment_type="virtualenv",
        plugins=[],
        build_command=[],
        install_command=[f'python -c "{copy}"'],
        uninstall_command=[],
    )
    suite = """
        import importlib.util
        import lib, stepwatch.workloads
        def track_size(): return lib.SIZE
        def track_isolated(): return int(importlib.util.find_spec("scipy") is None)
        track_size.deterministic = track_isolated.deterministic = True
    """
    repo.commit({"lib.py": "SIZE = 1", "benchmarks/s.py": suite})
    repo.write({"lib.py": "SIZE = 2"})
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
    done = repo.compare(env=offline | {"VIRTUALENV_NO_PERIODIC_UPDATE": "1"})
    assert done.report["environment"].startswith("virtualenv-")
    assert values(done, "s.track_size") == (1, 2)
    assert values(done, "s.track_isolated") == (1, 1)


def test_a_free_threaded_python_gets_its_hook_in_the_folder_that_it_reads(repo, tmp_path):
    """Only the name of its folders stands in for it."""
    python = tmp_path / "python3.14t"
    python.write_text(
        f"#!{sys.executable}\nimport sys, sysconfig\nsys.executable = sys.argv[0]\n"
        "sysconfig._INSTALL_SCHEMES['posix_prefix']['purelib'] = '{base}/lib/3.14t/site-packages'\n"
        "exec(sys.argv[-1])"
    )
    python.chmod(0o755)
    overlay = AsvEnvironment(load_config(repo.path), "base", None, str(python))._env
    assert overlay._site == Path(overlay._path, "lib/3.14t/site-packages")
