"""Run stepwatch and stock asv side by side, and print what each found.

    python -m tools.side_by_side [SCENARIO ...] [--trials N] [--log FILE]

All scenarios take about five hours, and need the machine to themselves. They take turns, so that
each meets the same noise. Trials that the log holds for the same committed source are kept.
"""

import argparse
import sys
from pathlib import Path

import msgspec

from tools.side_by_side.scenarios import SCENARIOS
from tools.side_by_side.summary import cells, table
from tools.side_by_side.trial import Trial, run_trial, source_hash


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"Scenarios: {', '.join(SCENARIOS)}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO")
    parser.add_argument("--trials", type=int, help="of each scenario; 0 only prints the log")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--log", type=Path, default=Path(".asv/side-by-side.jsonl"))
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario {min(unknown)}. Choose from {', '.join(SCENARIOS)}.")

    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.touch()
    logged = msgspec.json.Decoder(Trial).decode_lines(options.log.read_bytes())
    source = source_hash()
    trials = [trial for trial in logged if trial.source == source]
    counts = {
        name: SCENARIOS[name].trials if options.trials is None else options.trials
        for name in options.scenarios or SCENARIOS
    }
    plan = sorted((i / count, name, i) for name, count in counts.items() for i in range(count))
    for _, name, index in plan:
        earlier = [trial for trial in trials if trial.scenario == name]
        if index < len(earlier):
            continue
        previous = earlier[-1] if earlier else None
        trials.append(run_trial(name, SCENARIOS[name], options.first_seed + index, previous))
        with options.log.open("ab") as log:
            log.write(msgspec.json.encode(trials[-1]) + b"\n")
        print(" | ".join(cells(trials[-1:])), file=sys.stderr)
    print(table(trials))


main()
