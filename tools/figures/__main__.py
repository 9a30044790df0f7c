"""Run each scenario beside its peer or floor, check the answers, and rewrite docs/figures.md.

Results are saved after each scenario, and the table is made from all that are saved. Give it the
machine to itself.
"""

import argparse
import compileall
import importlib.metadata
import platform
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import msgspec
import psutil
from asv.machine import Machine

from tests.yardstick.make_repo import git
from tools.figures import page
from tools.figures.running import ROOT, Command, Options, Run, Scenario, run
from tools.figures.scenarios import QUICK_PASS
from tools.figures.studies import STUDIES

PAGE = ROOT / "docs/figures.md"


def main() -> None:
    arguments = _arguments()
    deadline = time.monotonic() + 60 * arguments.minutes
    scenarios = STUDIES if arguments.studies else QUICK_PASS
    chosen = [each for each in scenarios if re.search(arguments.only, each.title.replace("`", ""))]
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    saved = folder / "results.json"
    results = msgspec.json.decode(saved.read_bytes(), type=page.Results) if saved.exists() else {}
    compileall.compile_dir(ROOT / "src", quiet=1)  # as installing would have
    commit, machine = _commit(), _machine()

    def timed(scenario: Scenario, command: Command) -> Run:
        limit_s = min(arguments.limit, max(deadline - time.monotonic(), 0))
        mirrors = arguments.mirrors and arguments.mirrors.resolve()
        done = run(scenario, command, Options(folder, mirrors, limit_s))
        remarks = [f"{done.cpu_s:.1f} s of CPU"] if done.cpu_s else []
        remarks += [f"missed {name}" for name in done.missed[:5]]
        remarks += [f"named {name}" for name in done.false[:5]]
        print(f"  {command.name}: {'; '.join([page.cost([done]), *remarks])}", flush=True)
        return done

    for scenario in chosen:
        results.pop(scenario.title, None)
    for scenario in _small_ones_first(chosen):
        print(scenario.title, flush=True)
        for _ in range(arguments.repeat):
            if time.monotonic() > deadline:
                break
            busy_share = psutil.cpu_percent(interval=0.2) / 100
            ours = timed(scenario, scenario.ours)
            other = timed(scenario, scenario.other) if scenario.other else None
            if time.monotonic() > deadline:  # which cut it short, through no fault of its own
                break
            results.setdefault(scenario.title, []).append(
                page.Trial(ours, other, commit, machine, busy_share)
            )
        saved.write_bytes(msgspec.json.encode(results))
    if arguments.studies:
        for scenario in chosen:
            _print_study(scenario, results.get(scenario.title, []))
    else:
        PAGE.write_text(page.rewritten(PAGE.read_text(), QUICK_PASS, results))


def _small_ones_first(scenarios: list[Scenario]) -> list[Scenario]:
    """So that every command has a row if the time runs out. The later ones are the quicker."""
    names = [scenario.name for scenario in scenarios]
    order = sorted(range(len(names)), key=lambda at: (names[:at].count(names[at]), -at))
    return [scenarios[at] for at in order]


def _print_study(scenario: Scenario, trials: list[page.Trial]) -> None:
    """Its row, and each of stepwatch's errors apart, since they make different rates."""
    print(" | ".join(filter(None, page.cells(scenario, trials))))
    errors = Counter(f"missed {name}" for trial in trials for name in trial.ours.missed)
    errors.update(f"named {name}" for trial in trials for name in trial.ours.false)
    for error, count in sorted(errors.items()):
        print(f"  {count} of {len(trials)}: {error}")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tools.figures", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="PATTERN", help="run the scenarios whose titles have this")
    add("--studies", action="store_true", help="run the longer studies, and only print their rows")
    add("--repeat", type=int, default=1, metavar="N", help="runs of each command (default: 1)")
    add("--limit", type=float, default=240, metavar="SECONDS", help="for each run (default: 240)")
    add("--minutes", type=float, default=float("inf"), help="for all; the rest read 'Not run'")
    add(
        "--mirrors",
        type=Path,
        metavar="DIR",
        help="clones named OWNER+NAME, in place of github.com",
    )
    add("--folder", type=Path, default=ROOT / ".asv/figures", help="for inputs, logs and results")
    return parser.parse_args()


def _commit() -> str:
    commit = f"`{git(ROOT, 'rev-parse', '--short=7', 'HEAD')}`"
    return f"{commit} with edits" if git(ROOT, "status", "--porcelain", "src") else commit


def _machine() -> str:
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {importlib.metadata.version(name)}" for name in ("torch", "asv")]
    peers = importlib.metadata.distributions(
        name="pytest-benchmark", path=[f"{ROOT}/.extra/pytest-benchmark"]
    )
    versions += [f"{peer.name} {peer.version}" for peer in peers]
    if (hyperfine := ROOT / ".extra/hyperfine/bin/hyperfine").exists():
        versions.append(subprocess.check_output([hyperfine, "--version"], text=True).strip())
    machine = Machine.get_defaults()
    hardware = f"{platform.system()} with {machine['num_cpu']} cores of an {machine['cpu']}"
    return f"{hardware} ({', '.join(versions)})"


if __name__ == "__main__":
    main()
