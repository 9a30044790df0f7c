"""Each side imports all of the repository's packages from its own commit."""

import shutil

import pytest

from stepwatch.environments import copies
from stepwatch.measure.shared_files import _contents
from tests.environments.test_overlay import EXTENSION, make_venv, pip_install, values

SUITE = """
    import {0}
    def track_size(): return {0}.SIZE
    track_size.deterministic = True
"""
RECIPE = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "{}"\nversion = "1"\n'
SOURCE = "import os\nimport sys\nSIZE = {}\n"
C_SOURCE = EXTENSION.replace("{", "{{").replace("}", "}}") % "{}"


def two_commits(repo, file, name, text=SOURCE, more=None):
    """They have the sizes 1 and 2, and the working tree has 3."""
    suite = {"benchmarks/s.py": SUITE.format(name)}
    base = repo.commit(suite | {file: text.format(1)} | (more or {}))
    head = repo.commit({file: text.format(2)})
    repo.write({file: text.format(3)})
    return base, head


@pytest.mark.parametrize(
    ("file", "name", "kind"),
    [
        ("src/core/__init__.py", "core", "copied"),
        ("src/lab/core/__init__.py", "lab.core", "copied"),
        ("core.py", "core", "editable in another clone"),
    ],
)
def test_a_second_project_of_the_repository_comes_from_the_commit(repo, file, name, kind):
    recipe = {"packages/core/pyproject.toml": RECIPE.format("the-core")}
    commits = two_commits(repo, f"packages/core/{file}", name, "SIZE = {}", recipe)
    python, _ = make_venv(repo.path.parent / "venv", borrow=True)
    elsewhere = shutil.copytree(repo.path / "packages/core", repo.path.parent / "elsewhere")
    pip_install(python, *["-e"] * (kind != "copied"), elsewhere)
    for method in ("fork", "spawn"):
        done = repo.compare(*commits, "--python", python, "--launch-method", method)
        assert values(done, "s.track_size") == (1, 2)


def test_a_copy_that_no_installer_made_is_known_by_its_text(repo):
    commits = two_commits(repo, "libs/core/__init__.py", "core")
    python, site = make_venv(repo.path.parent / "venv", borrow=False)
    shutil.copytree(repo.path / "libs/core", site / "core")
    assert values(repo.compare(*commits, "--python", python), "s.track_size") == (1, 2)


def test_a_stranger_of_the_same_name_stays(repo):
    repo.commit({"examples/json5/__init__.py": SOURCE, "tools/setup.py": "", "tools/six.py": ""})
    (site := repo.path.parent / "site").mkdir()
    (site / "json5").mkdir()
    (site / "json5/__init__.py").write_text("import os\ndef load(): pass\ndef dump(): pass")
    (site / "six.py").write_text("PY3 = True")
    assert copies.replacements(copies.own_packages(repo.path), [str(site)]) == {}


def test_another_worktree_means_the_commit_too(repo):
    commits = two_commits(repo, "libs/core.py", "core", "SIZE = {}")
    repo.git("worktree", "add", "--detach", other := repo.path.parent / "other", commits[0])
    python, site = make_venv(other / ".venv", borrow=False)
    (site / "core.pth").write_text(f"{other}/libs\n")
    assert values(repo.compare(*commits, "--python", python), "s.track_size") == (1, 2)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pythonpath_leads_into_the_commit_and_to_other_libraries(repo, method):
    text = "import lent, flat\nSIZE = lent.SIZE + flat.SIZE + {}"
    more = {"src/__init__.py": "", "flat.py": "SIZE = 10"}
    commits = two_commits(repo, "src/core.py", "core", text, more)
    (lent := repo.path.parent / "lent").mkdir()
    (lent / "lent.py").write_text("SIZE = 100")
    (lent / "flat.py").write_text("SIZE = 50")
    done = repo.compare(*commits, "--launch-method", method, env={"PYTHONPATH": "src:../lent"})
    assert values(done, "s.track_size") == (111, 112)


def test_a_change_in_a_copy_that_cannot_be_replaced_is_no_pass(repo):
    more = {"kernels/setup.py": "", "kernels/fast.c": "1"}
    base, head = two_commits(repo, "kernels/core/__init__.py", "core", more=more)
    python, site = make_venv(repo.path.parent / "venv", borrow=False)
    shutil.copytree(repo.path / "kernels/core", site / "core")
    (site / "core/native.so").touch()
    assert repo.compare(head, head, "--python", python).returncode == 0
    done = repo.compare(base, head, "--python", python, "--budget", "10")
    assert done.returncode == 2
    assert "so the change in kernels was not measured" in done.rows["s.track_size"]["reason"]


def test_only_an_extensions_build_folder_is_left_out_of_what_is_compared(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/kernels.c").touch()
    assert len(_contents(tmp_path, is_extension=False)) == 1
    assert not _contents(tmp_path, is_extension=True)


def test_a_change_in_an_extension_that_was_installed_once_is_no_pass(repo):
    setup = """
        from setuptools import Extension, setup
        setup(name="kernels", ext_modules=[Extension("native", ["native.c"])])
    """
    more = {"ops/setup.py": setup}
    base, head = two_commits(repo, "ops/native.c", "native", more=more, text=C_SOURCE)
    python, _ = make_venv(repo.path.parent / "venv")
    pip_install(python, shutil.copytree(repo.path / "ops", repo.path.parent / "elsewhere"))
    done = repo.compare(base, head, "--python", python)
    assert done.returncode == 2
    assert "so the change in ops was not measured" in done.rows["s.track_size"]["reason"]
    repo.write({"ops/native.c": C_SOURCE.format(2), "ops/layers.py": "", "ops/README.md": ""})
    assert repo.compare(head, "--python", python).returncode == 0
    repo.write({"ops/CMakeLists.txt": ""})
    assert repo.compare(head, "--python", python).returncode == 2


def test_an_install_command_gives_a_build_backend_its_dependencies(repo):
    (index := repo.path.parent / "index").mkdir()
    packer = """if True:
        import zipfile
        def pack(folder, name, source, more=""):
            file, info = f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
            with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
                wheel.writestr(f"{name}.py", source)
                about = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n{more}"
                wheel.writestr(f"{info}/METADATA", about)
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
                wheel.writestr(f"{info}/RECORD", "")
            return file
    """
    backend = """if True:
        import packer
        def build_wheel(folder, *_, **__):
            return packer.pack(folder, "core", open("core.py").read(), "Requires-Dist: absent")
    """
    exec(packer, made := {})
    made["pack"](index, "packer", packer)
    made["pack"](index, "backend", backend, "Requires-Dist: packer")
    repo.configure(install_command=["python -m pip install {build_dir}"], build_command=[])
    recipe = '[build-system]\nrequires = ["backend"]\nbuild-backend = "backend"\n'
    commits = two_commits(repo, "core.py", "core", more={"pyproject.toml": recipe})
    python, _ = make_venv(repo.path.parent / "venv", borrow=False)  # as uv's, it has no pip
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}
    assert values(repo.compare(*commits, "--python", python, env=offline), "s.track_size") == (1, 2)


def test_an_ignored_folder_on_pythonpath_gets_the_remedy(repo):
    repo.commit({".gitignore": ".asv\ndeps", "benchmarks/s.py": SUITE.format("lent")})
    repo.write({"deps/lent.py": "SIZE = 1"})
    assert "pass --link deps" in repo.compare(env={"PYTHONPATH": "deps"}).stdout
    done = repo.compare("--link", "deps", env={"PYTHONPATH": "deps"})
    assert values(done, "s.track_size") == (1, 1)
