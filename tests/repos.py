"""Real throw-away git repositories, and the real command line run inside them."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.clocks import SHORT_WINDOWS

CONFIG = {
    "version": 1,
    "project": "subject",
    "repo": ".",
    "branches": ["main"],
    "plugins": [".stepwatch.asv_plugin"],
    "environment_type": "overlay",
    "matrix": {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}},
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
    "html_dir": ".asv/html",
}
TIMEOUT_S = 900

# conftest.py sets it. The scripts in tools/ do not, since they time whole commands.
fork_server = None


class Repo:
    """An asv project with an empty suite, not yet committed. Keywords change asv.conf.json."""

    def __init__(self, path: Path, **config):
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "-b", "main")
        self.write({".gitignore": ".asv/\n__pycache__/\n", "benchmarks/__init__.py": ""})
        self.configure(**config)

    def configure(self, **config):
        self.write({"asv.conf.json": json.dumps(CONFIG | config, indent=2)})

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        command = ["git", "-C", str(self.path), *identity, *map(str, arguments)]
        return os.fsdecode(subprocess.run(command, check=True, capture_output=True).stdout).strip()

    def write(self, files):
        """Write each file, dedented. None deletes it."""
        for name, text in files.items():
            path = self.path / name
            if text is None:
                path.unlink()
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(textwrap.dedent(text))

    def commit(self, files=None, message="Change"):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def stepwatch(self, *arguments, prelude="", windows=SHORT_WINDOWS, **options):
        """A test of what happens late in a run passes `windows=WHOLE_WINDOWS`."""
        options = {"cwd": self.path, "prelude": windows + prelude} | options
        return run_module("stepwatch", *arguments, **options)

    def may_write(self, path):
        """Lists `path` as writable, so that measured code can leave a sign there."""
        config = json.loads((self.path / "asv.conf.json").read_text())
        config.setdefault("stepwatch", {}).setdefault("writable", []).append(str(path))
        self.configure(**config)
        return path

    def writing_to(self, variable, path):
        """Options for `compare` or `find`, with which measured code can leave a sign at `path`."""
        return {"env": {variable: str(path)}, "writable": path}

    def compare(self, *arguments, **options):
        """The finished process, with its JSON as `report` and each result by name as `rows`."""
        done = self._with_json("compare", *arguments, **options)
        done.rows = {row["name"]: row for row in done.report.get("results", [])}
        done.verdicts = {name: row["verdict"] for name, row in done.rows.items()}
        return done

    def find(self, *arguments, **options):
        return self._with_json("find", *arguments, **options)

    def _with_json(self, *arguments, writable=None, **options):
        arguments += ("--writable", writable) if writable else ()
        path = self.path.parent / "report.json"
        path.unlink(missing_ok=True)
        done = self.stepwatch(*arguments, "--json", path, **options)
        assert "Traceback" not in done.stderr, done.stderr
        done.report = json.loads(path.read_text()) if path.exists() else {}
        return done

    def asv(self, *arguments):
        """Stock asv, with a home of its own for its machine file."""
        home = {"HOME": str(self.path.parent)}
        if not (self.path.parent / ".asv-machine.json").exists():
            run_module("asv", "machine", "--yes", cwd=self.path, env=home)
        return run_module("asv", *arguments, cwd=self.path, env=home)


def run_module(module, *arguments, cwd=None, env=None, python=sys.executable, prelude=""):
    """`prelude` is code that the command's process runs first. tests/clocks.py has some."""
    words, variables = list(map(str, arguments)), os.environ | (env or {})
    may_fork = fork_server and (module, python) == ("stepwatch", sys.executable)
    folder = cwd or Path.cwd()
    if may_fork and (done := fork_server.run(words, folder, variables, TIMEOUT_S, prelude)):
        return done
    start = f"{prelude}\nimport runpy\nrunpy.run_module({module!r}, None, '__main__', True)"
    return subprocess.run(
        [python, "-P", *(("-c", start) if prelude else ("-m", module)), *words],
        cwd=cwd,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
    )
