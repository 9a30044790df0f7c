"""Small results to write, and asv's own reading of them."""

import hashlib

from asv.results import Results

from stepwatch.history.machine import MachineEntry
from stepwatch.history.storage.write import Environment, Measured, ResultStore, Samples

ENVIRONMENT = Environment("overlay-py3", "3", {"torch": "2.13"}, {"OMP_NUM_THREADS": "1"})


def commit_named(text):
    return hashlib.sha1(str(text).encode()).hexdigest()


COMMIT = commit_named("first")


def store_in(results_dir, **options):
    return ResultStore(results_dir, MachineEntry("runner", {"os": "Linux"}), ENVIRONMENT, **options)


def described(name, params=(), version="1"):
    return {
        "name": name,
        "version": version,
        "params": list(params),
        "param_names": [f"p{i}" for i in range(len(params))],
        "type": "time",
        "unit": "seconds",
        "code": "",
    }


def record(results_dir, name="s.time_a", value=1.0, commit=COMMIT, cell=0, **description):
    outcome = Samples([value]) if isinstance(value, float) else value
    measured = Measured(described(name, **description), {cell: outcome})
    return store_in(results_dir).write(commit, 1_700_000_000, [measured])


def loaded(results_dir, commit=COMMIT):
    return Results.load(str(results_dir / "runner" / f"{commit[:8]}-overlay-py3.json"), "runner")


def values(results_dir, name="s.time_a", params=(), commit=COMMIT):
    return loaded(results_dir, commit).get_result_value(name, list(params))
