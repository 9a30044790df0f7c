"""Our way of measuring must hide no change. Real processes give values that show what they saw."""

import json

import pytest

from tests.guard.guarded import variables_for
from tests.workloads.support import needs

SAVES = """
    import json, pathlib, tempfile, lib
    BESIDE, HOME = pathlib.Path(__file__).with_name("model.json"), pathlib.Path.home()

    class Beside:
        def setup_cache(self): BESIDE.write_text(json.dumps(lib.ERROR))
        def track_error(self): return json.loads(BESIDE.read_text())

    class Rewritten:
        def setup(self): (HOME / "rewritten").write_text(str(lib.ERROR))
        def track_error(self): return int((HOME / "rewritten").read_text())

    def once(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(str(lib.ERROR))
        return int(path.read_text())

    def track_in_temporary_folder(): return once(pathlib.Path(tempfile.gettempdir(), "fitted"))
    def track_at_home(): return once(HOME / "fitted")
    def track_listed(): return once(HOME / "data/tokens")
    def track_download(): return once(HOME / ".cache/huggingface/weights")
    def track_working_tree(): return int((BESIDE.parents[1] / "size.txt").read_text())

    class _Inherits:
        def setup_cache(self): return lib.ERROR * self.scale
        def track_it(self, cached): return cached
    class Same(_Inherits): scale = 0
    class Worse(_Inherits): scale = 1
"""
FORKED = """
    import gc, os, sys, lib, numpy
    def track_collected(): return len(gc.get_objects()) > 20_000
    def track_imports():
        if lib.HEAD:
            import scipy.linalg
        return 1 + ("scipy.linalg" in sys.modules)
    track_imports.deterministic = True
    class Configured:
        deterministic = True
        def setup(self):
            if lib.HEAD:
                os.environ["SCIPY_ARRAY_API"] = "1"
            import scipy._lib._array_api
        def track_mode(self): return 1 + bool(sys.modules["scipy._lib._array_api"].SCIPY_ARRAY_API)
"""
UNFINISHED = """
    import asyncio, concurrent.futures, threading, time
    import mlx.core as mx
    POOL = concurrent.futures.ThreadPoolExecutor(1)
    LEFT = mx.ones((256, 256))
    async def time_coroutine(): await asyncio.sleep(0.02)
    def time_future(): return {"saved": POOL.submit(time.sleep, 0.02)}
    def time_thread():
        thread = threading.Thread(target=time.sleep, args=[0.02])
        thread.start()
        return thread
    def time_lazy(): return [LEFT @ LEFT]
    def time_evaluated(): mx.eval(LEFT @ LEFT)
"""


@pytest.mark.parametrize("guard", ["view", "portable"])
def test_what_the_sides_share_is_kept_apart_or_named(repo, tmp_path, guard):
    repo.configure(stepwatch={"shared": ["~/data"]})
    ignored = ".asv/\n__pycache__/\n*/model.json"
    repo.commit(
        {"benchmarks/s.py": SAVES, "lib.py": "ERROR = 1", "size.txt": "1", ".gitignore": ignored}
    )
    repo.commit({"lib.py": "ERROR = 3", "size.txt": "3"})
    home = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "HF_HOME": ""}
    home |= variables_for(guard)
    (tmp_path / "home/data").mkdir(parents=True)
    done = repo.compare("HEAD~1", "HEAD", env=home)
    assert done.verdicts == {
        "s.Beside.track_error": "regressed",
        "s.Rewritten.track_error": "regressed",
        "s.track_in_temporary_folder": "regressed",
        "s.Worse.track_it": "regressed",
        "s.Same.track_it": "unchanged",
        "s.track_at_home": "regressed" if guard == "view" else "inconclusive",
        "s.track_working_tree": "inconclusive",
        "s.track_listed": "unchanged",
        "s.track_download": "unchanged",
    }
    assert "size.txt" in done.rows["s.track_working_tree"]["reason"]
    again = repo.compare("HEAD~1", "HEAD", "--bench", "at_home", env=home)
    assert guard == "view" or "~/fitted" in again.rows["s.track_at_home"]["reason"]


def test_a_forked_worker_gives_the_values_of_a_new_interpreter(repo):
    repo.commit({"benchmarks/s.py": FORKED, "lib.py": "HEAD = False"})
    repo.write({"lib.py": "HEAD = True"})
    rows = repo.compare("--no-explain", "--launch-method", "fork").rows
    assert {name: (row["base"], row["head"]) for name, row in rows.items()} == {
        "s.track_collected": (1, 1),
        "s.track_imports": (1, 2),
        "s.Configured.track_mode": (1, 2),
    }
    assert "only one side imports scipy" in rows["s.track_imports"]["method"]
    assert "SCIPY_ARRAY_API" in rows["s.Configured.track_mode"]["method"]


def test_work_that_nobody_waited_for_is_timed_to_its_end(repo):
    needs("mlx")
    repo.commit({"benchmarks/s.py": UNFINISHED})
    report = json.loads(repo.stepwatch("check", "--json", "-").stdout)
    values = {row["name"].removeprefix("s.time_"): row["value"] for row in report["results"]}
    assert min(values["coroutine"], values["future"], values["thread"]) >= 0.02
    assert values["lazy"] > values["evaluated"] / 20  # building the graph is a thousandth of it


@pytest.mark.parametrize("module", ["toy", "toy.cli"])
def test_the_projects_own_command_runs_each_commit(repo, module):
    project = f'[project]\nname = "toy"\nversion = "1"\nscripts.toycli = "{module}:main"\n'
    suite = "import subprocess\ndef track_it(): return int(subprocess.check_output('toycli'))"
    source = "toy/cli.py" if "." in module else "toy/__init__.py"
    files = {"pyproject.toml": project, "benchmarks/s.py": suite, "toy/__init__.py": ""}
    repo.commit(files | {source: "def main(): print(1)"})
    repo.commit({source: "def main(): print(3)"})
    row = repo.compare("HEAD~1", "HEAD").rows["s.track_it"]
    assert (row["base"], row["head"]) == (1, 3)


def test_a_variable_that_was_put_back_is_no_reason_to_spawn(repo):
    suite = """
        import os
        from unittest import mock
        def track_it():
            with mock.patch.dict(os.environ, clear=True):
                pass
            import numpy
            return 1
    """
    repo.commit({"benchmarks/s.py": suite, "benchmarks/uses.py": "import numpy"})
    assert repo.compare("--launch-method", "fork").rows["s.track_it"]["method"] is None
