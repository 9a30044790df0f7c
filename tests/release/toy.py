"""The project that a release measures when its folder is written. The tests do not import it."""

from tests.release.project import MACHINE
from tests.repos import Repo

SETTINGS = {
    "precision": "20%",
    "rules": [{"match": "time_forward", "threshold": "50%"}],
    "runners": [{"name": MACHINE, "labels": ["self-hosted"]}],
}

EVERY_SETTING = {
    "version": 1,
    "project": "toy",
    "repo": ".",
    "repo_subdir": "",
    "show_commit_url": "https://example.com/toy/commit/",
    "branches": ["main"],
    "benchmark_dir": "benchmarks",
    "env_dir": ".asv/env",
    "results_dir": ".asv/results",
    "html_dir": ".asv/html",
    "environment_type": "overlay",
    "plugins": [".stepwatch.asv_plugin"],
    "pythons": ["3.11"],
    "matrix": {"env_nobuild": {"OMP_NUM_THREADS": ["1"]}},
    "build_command": [],
    "install_command": [],
    "launch_method": "spawn",
    "default_benchmark_timeout": 30,
    "stepwatch": {
        "threshold": "3%",
        "budget": "2 minutes",
        "fail_on_inconclusive": True,
        "rules": [
            {"match": "loss", "better": "same", "threshold": 0.01, "tolerance": 1e-6},
            {"match": "rate", "better": "higher", "threshold": "150%", "report_only": True},
            {"match": "size", "better": "lower"},
        ],
        "environment": "overlay",
        "link": ["data"],
        "build": False,
        "one_at_a_time": True,
        "overtime": "5m",
        "fail_on_looks_worse": True,
        "fail_on_broken": True,
        "affected": True,
        "jobs": 2,
        "shared": ["~/data"],
        "pytest": ["perf", "-k not cuda"],
        "remote": "origin",
        "start": "v1.0",
        "machine": MACHINE,
        "anchor": "v1.0",
        "precision": 0.005,
        "results_branch": "measurements",
        "runners": [
            {"name": MACHINE, "labels": ["self-hosted", "linux"], "backends": ["cpu", "CUDA"]},
            {
                "name": "laptop",
                "labels": ["self-hosted", "macOS"],
                "backends": ["mps", "mlx"],
                "preset": "full",
                "shards": 2,
                "install": "pip install .",
                "python": "python3.12",
                "optional": True,
                "when": ["label", "merge_queue", "push", "nightly"],
                "group": "laptops",
                "container": {
                    "image": "python:3.12",
                    "options": "--ipc host",
                    "volumes": ["/d:/d"],
                },
                "data": [{"path": "data", "source": "/d"}],
            },
        ],
        "github": {
            "install": "pip install --requirement requirements.txt",
            "deadline": 90,
            "history_budget": "1.5h",
            "accept_label": "slower-on-purpose",
            "pages": "benchmarks",
            "issues": False,
            "paths": ["src/**"],
            "paths_ignore": ["docs/**"],
            "skip_drafts": True,
            "quiet": True,
            "issue_label": "slower",
            "mention": ["@example/speed"],
            "mention_author": True,
            "secrets": ["HF_TOKEN"],
            "git_secret": "READ_TOKEN",
            "setup": ["nvidia-smi"],
            "after": [{"run": "echo done"}],
            "lfs": True,
            "submodules": True,
            "hosted_python": "3.11",
            "cache": ["pip", "huggingface"],
        },
    },
}

_MODEL = """\
WORK, SIZE, LATENCY, DIVERGES, WIDTH = {work}, {size}, {latency}, {diverges}, {width}


def forward():
    total = 0
    for index in range(WORK):
        total += index
    return total


def loss():
    if DIVERGES:
        raise FloatingPointError("the loss diverged")
    return 1.25
"""

_SUITE = """\
import random

import model


def time_forward():
    model.forward()


def track_size(batch):
    return model.SIZE * batch


def skip_the_largest(batch):
    if batch > 8:
        raise NotImplementedError("it does not fit")


def track_latency():
    return model.LATENCY * random.SystemRandom().gauss(1, 0.001)


def track_rate():
    return 1 / model.LATENCY


def track_loss():
    return model.loss()


time_forward.warmup_time = 0.01
track_size.params, track_size.param_names = [1, 64], ["batch"]
track_size.setup, track_size.unit = skip_the_largest, "parameters"
track_latency.unit = "ms"
track_rate.unit, track_rate.derived_from = "tokens/s", "track_latency"
track_loss.unit, track_loss.better = "loss", "same"
"""

# Only the pull request has it, because only its part.json needs counts and memory as causes.
_TRAINING = """\
import torch

import model
from stepwatch.workloads import SimulatedStep, TrainStep


class Train(TrainStep):
    backend, vocab_size, loss_steps = "cpu", 32, 5
    track_step_time = track_forward_time = track_backward_time = None
    track_optimizer_time = track_tokens_per_s = None

    def make_model(self):
        layers = torch.nn.Embedding(32, model.WIDTH), torch.nn.Linear(model.WIDTH, 32)
        return torch.nn.Sequential(*layers)


class Counted(SimulatedStep, Train):
    track_bytes_moved = track_peak_memory = track_operator_calls = None
    track_weight_memory = track_gradient_memory = None
    track_optimizer_memory = track_activation_memory = None
"""

_HISTORY = [
    ("Add the model", {"work": 2000, "size": 100, "latency": 10, "diverges": False, "width": 8}),
    ("Tidy", {}),
    ("Tidy again", {}),
    ("Grow the model", {"work": 40000, "size": 150}),
    ("Raise the learning rate", {"diverges": True}),
    ("Lower the learning rate", {"diverges": False}),
    ("Wait for the device", {"latency": 13}),
    ("Reword", {}),
    ("Reword again", {}),
]
FIRST, ACCEPTED, DIVERGED = "main~8", "main~5", "main~4"

COMMANDS = {
    "compare.json": ["compare", "main~6", "main~4"],
    "find.json": ["find", "main~3..main~1", "--bench", "track_latency"],
    "calibrate.json": ["calibrate", "--bench", "latency|rate|size", "--trials", "1"],
    "check.json": ["check"],
    "diff.json": ["diff", "main~6", "main~4"],
}
_TINY = ["--backend", "cpu", "--dtype", "float32", "--iterations", "2", "--warmup-steps", "1"]
_MODEL_SIZE = ["--layers", "1", "--width", "16", "--heads", "2"]
BENCH_COMMANDS = {
    "bench-train.json": ["bench", "train", *_TINY, *_MODEL_SIZE, "--loss-steps", "2"],
    "bench-parity.json": ["bench", "parity", *_TINY, "--layers", "1", "--loss-steps", "2"],
    "bench-generate.json": ["bench", "generate", *_TINY, *_MODEL_SIZE, "--new-tokens", "3"],
    "bench-guard.json": [
        *("bench", "guard", *_TINY, *_MODEL_SIZE),
        *("--members", "4", "--minimum-reduction", "0", "--label", "tiny"),
    ],
    "bench-simulate.json": ["bench", "simulate", *_MODEL_SIZE, "--device-name", "NVIDIA L4"],
}


def build(path):
    """The main branch, and the test merge of a pull request as refs/pull/merge."""
    repo, values = Repo(path, project="toy", stepwatch=SETTINGS), {}
    repo.write({"benchmarks/suite.py": _SUITE})
    for subject, changed in _HISTORY:
        values |= changed
        repo.commit({"model.py": _MODEL.format(**values)}, subject)
    repo.git("switch", "-c", "wider")
    wider = _MODEL.format(**values | {"width": 64, "diverges": True})
    repo.commit({"model.py": wider, "benchmarks/training.py": _TRAINING}, "Widen the model")
    repo.git("switch", "--detach", "main")
    repo.git("merge", "--no-ff", "-m", "Merge wider into main", "wider")
    repo.git("update-ref", "refs/pull/merge", "HEAD")
    return repo
