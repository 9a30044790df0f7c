"""A tiny project with a remote, whose commands run in forks of this process.

The imports are then done once, and a command's whole life is real work. Use it from a process of
its own, since pytest's has threads.
"""

import contextlib
import importlib
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import psutil

from stepwatch.cli.app import main as stepwatch_main
from stepwatch.git import git
from stepwatch.history.anchors import read_anchor_records
from stepwatch.history.branch.sync import ResultsBranch
from stepwatch.history.table import load_history
from tests.history.stores import commit_named, record
from tests.repos import Repo

PRELOADED = ("record.summary", "site.publish", "report.search", "find.run")
SUITE = "import built\ndef track_cost(): return built.COST\ntrack_cost.deterministic = True"
MARK = "KILL_TRIALS_FOLDER"
PATIENCE_S = 120

Command = Callable[[], object]


def cli(*arguments: object) -> Command:
    def command() -> None:
        sys.argv = ["stepwatch", *map(str, arguments)]
        stepwatch_main()

    return command


class Project:
    """Each commit has a value of its own, so code that is measured under the wrong name shows."""

    def __init__(self, folder: Path, pace: int = 2) -> None:
        """It starts with `pace` commits on each side of a step. Each `run` gets as many more."""
        for name in PRELOADED:
            importlib.import_module(f"stepwatch.{name}")
        self.folder, self._pace = folder, pace
        self.repo = Repo(folder / "p", build_command=["cp lib.py built.py"], install_command=[])
        self.repo.write({"benchmarks/s.py": SUITE})
        self.results, self.site = (self.repo.path / ".asv" / name for name in ("results", "html"))
        self.costs: dict[str, int] = {}
        for cost in [10] * pace + [20] * pace:
            self._commit(cost)
        self.remote = folder / "remote.git"
        git(folder, "clone", "--bare", str(self.repo.path), str(self.remote))
        self.repo.git("remote", "add", "origin", self.remote)
        git(folder, "clone", "--depth=1", self.remote.as_uri(), "other")
        self.other = ResultsBranch(folder / "other", folder / "other/results")

    def _commit(self, cost: int) -> None:
        self.costs[self.repo.commit({"lib.py": f"COST = {cost}"})] = cost

    # Each of these sets a task, and returns the command and a check of its finished work.

    def run(self) -> tuple[Command, Command]:
        for _ in range(self._pace):
            self._commit(100 + len(self.costs))

        def check() -> None:
            rows = [row for row in load_history(self.results) if row["machine"] == "box"]
            assert {row["commit"]: row["value"] for row in rows} == self.costs
            for each in read_anchor_records(self.results):
                found = [(row.anchor_value, row.commit_value) for row in each.rows]
                assert found == [(self.costs[each.anchor], self.costs[each.commit])], each
            self._check_pushed(self.results)

        return cli("run", "--sync", "--machine", "box"), check

    def push(self) -> tuple[Command, Command]:
        for _ in range(5):
            record(self.other.results_dir, commit=commit_named(time.time_ns()))
        return self.other.push, lambda: self._check_pushed(self.other.results_dir)

    def find(self) -> tuple[Command, Command]:
        commits, report = list(self.costs)[: 2 * self._pace], self.folder / "found.json"
        report.unlink(missing_ok=True)

        def check() -> None:
            assert json.loads(report.read_text())["commits"] == [commits[self._pace]]

        return cli("find", f"{commits[0]}..{commits[-1]}", "--json", report), check

    def publish(self) -> tuple[Command, Command]:
        self.site.mkdir(exist_ok=True)
        for name in (".stepwatch-site", "CNAME"):
            (self.site / name).touch()

        def check() -> None:
            assert (self.site / "CNAME").exists()
            assert all((self.site / f"commits/{commit}.html").exists() for commit in self.costs)
            assert not list(self.site.parent.glob(".html*"))

        return cli("publish"), check

    def _check_pushed(self, results: Path) -> None:
        here = {f"results/{path.relative_to(results)}" for path in results.glob("*/*.json")}
        assert here <= {line.partition("\t")[2] for line in self._pushed()}

    def _pushed(self) -> list[str]:
        if not git(self.remote, "branch", "--list", "stepwatch-results"):
            return []
        return git(self.remote, "ls-tree", "-r", "stepwatch-results").splitlines()

    def stored(self) -> set[object]:
        """Every result and record, here and at the remote. Raises if one does not parse."""
        found: set[object] = {line for line in self._pushed() if "benchmarks.json" not in line}
        for results in (self.results, self.other.results_dir):
            for path in results.parent.glob("results*/**/*.json"):
                content = json.loads(path.read_bytes())
                found.add((path, None if path.name == "benchmarks.json" else json.dumps(content)))
        return found

    def start(self, command: Command) -> int:
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            self._become(command)
        return pid

    def execute(
        self, command: Command, kill_after_s: float = PATIENCE_S, group: bool = True
    ) -> int:
        (self.folder / "log").write_text("")
        return self.wait(self.start(command), kill_after_s, group)

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def wait(self, pid: int, kill_after_s: float = PATIENCE_S, group: bool = True) -> int:
        """The exit code, which is -9 if the kill came in time."""
        deadline = time.monotonic() + kill_after_s
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            if time.monotonic() >= deadline:
                with contextlib.suppress(ProcessLookupError):  # it has no group yet
                    (os.killpg if group else os.kill)(pid, signal.SIGKILL)
            time.sleep(0.001)
        return os.waitstatus_to_exitcode(ended[1])

    def _become(self, command: Command) -> None:
        code = 2
        try:
            os.setsid()
            os.chdir(self.repo.path)
            os.environ[MARK] = str(self.folder)
            log = os.open(self.folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
            command()
            code = 0
        except SystemExit as exit:
            code = int(exit.code or 0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def finish(self, command: Command, check: Command) -> float:
        """Run it undisturbed, and return the seconds that it took."""
        began = time.monotonic()
        code = self.execute(command)
        took_s = time.monotonic() - began
        assert code == 0, f"exit {code}:\n{self.log()}"
        check()
        return took_s

    def wait_for_end_of(self, word: str = "") -> None:
        """Of every process that a command started, and whose command line has the word."""
        deadline = time.monotonic() + PATIENCE_S
        while alive := [
            process.info["cmdline"]
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get(MARK) == str(self.folder)
            and word in " ".join(process.info["cmdline"] or ())
        ]:
            assert time.monotonic() < deadline, f"these outlived their parent: {alive}"
            time.sleep(0.01)
