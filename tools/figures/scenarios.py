"""The quick pass: every command on a small input, and on one ten times as large."""

import json
import shlex
import string
from collections.abc import Iterator
from functools import partial

from tools.figures import answers
from tools.figures.answers import printed
from tools.figures.inputs import (
    Edit,
    Edited,
    History,
    Pins,
    Public,
    Suite,
    Yardstick,
    asv_suite,
    config,
)
from tools.figures.running import Answer, Command, Output, Scenario

MINGPT = Public("karpathy/minGPT", "37baab71b9abea1b76ab957409a1cc2fbfba8a26")
RICH = Public("Textualize/rich", "42899d8a0a96b121a514516f4be9db44ff7aeaf3")
MARKDOWN_IT = Public("executablebooks/markdown-it-py", "2c3f71ec46c4259ca375fb40c9cd47385c6c304e")

_TEXT = {"input.txt": string.printable * 200}
_BACKWARD = "self.loss.backward()"
_SORTS = Edit("mingpt/trainer.py", _BACKWARD, f"{_BACKWARD}; logits.detach().flatten().sort()")
_OTHER_GELU = Edit("mingpt/model.py", "0.044715", "0.04")
_PROJECTS_TWICE = Edit("mingpt/model.py", "self.c_attn(x)", "(self.c_attn(x), self.c_attn(x))[1]")
_SPLITS_TWICE = Edit(
    "rich/text.py",
    "for line in self.split():\n            line.set_length",
    "for line in self.split() and self.split():\n            line.set_length",
)
_PARSES_TWICE = Edit(
    "markdown_it/main.py",
    "self.parse(src, env), self",
    "self.parse(src, {}) and self.parse(src, env), self",
)
_MODEL = """\
import torch
from mingpt.model import GPT


def make():
    config = GPT.get_default_config()
    config.merge_from_dict(dict(model_type=None, n_layer={layers}, n_head=12, n_embd=768))
    config.merge_from_dict(dict(vocab_size=8192, block_size=1024))
    return GPT(config)


if __name__ == "__main__":
    with torch.device("meta"):
        model, tokens = make(), torch.zeros(4, 1024, dtype=torch.long)
    model(tokens, tokens)[1].backward()
    torch.optim.AdamW(model.parameters()).step()
"""
_SIMULATED = """\
import full
from stepwatch import SimulatedStep


class Full(SimulatedStep):
    vocab_size, batch_size, sequence_length = 8192, 4, 1024

    def make_model(self):
        return full.make()

    def loss(self, model, batch):
        return model(*batch)[1]
"""
_PLAIN_TRAINING = """\
import torch
from stepwatch_reference.gpt import GPT, GPTConfig
model, tokens = GPT(GPTConfig(layers={layers})), torch.randint(256, (4, 64))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(22):
    torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
_CALLS_COMPARE = """\
import stepwatch
for result in stepwatch.compare("base", "HEAD").results:
    print(result.verdict, result.name)
"""
_COMMIT = {"ref": "main", "sha": "0" * 40}
_EVENT = {"pull_request": {"number": 1, "head": _COMMIT, "base": _COMMIT, "labels": []}}
_REGRESSED = partial(printed, r"\b(?:regressed|broken) +(suite\S+)")


def compare(flags: str = "") -> Command:
    line = f"stepwatch compare base HEAD --json ../report.json {flags}"
    return Command("stepwatch", line, answers.gate)


def explained(flags: str = "") -> Command:
    return Command("stepwatch", compare(flags).line, answers.blamed_line)


def asv(arguments: str, answer: Answer) -> Command:
    return Command(f"asv {arguments.split()[0]}", f"asv {arguments}", answer, "asv machine --yes")


def once(line: str) -> Command:
    return Command("one run", line)


def python(code: str) -> str:
    return f"python -c {shlex.quote(code)}"


def pytest_benchmark(tests: str) -> Command:
    pytest = f"PYTHONPATH=$PYTEST_BENCHMARK python -m pytest {tests}"
    base = f"git checkout -q base && {pytest} --benchmark-autosave"
    head = f"git checkout -q main && {pytest} --benchmark-compare --benchmark-compare-fail=min:10%"
    return Command("pytest-benchmark", f"{base} && {head}", answers.pytest_slower)


def hyperfine(line: str, metric: str) -> Command:
    return Command(
        "hyperfine",
        f"hyperfine --export-json ../report.json 'cd ../base && {line}' '{line}'",
        lambda output: [metric] if answers.hyperfine_finds_slower(output) else [],
        prepare="git worktree add ../base base",
    )


def chargpt(batch: int, steps: int = 100) -> str:
    return (
        "python -m projects.chargpt.chargpt --model.model_type=gpt-nano --data.block_size=32 "
        f"--trainer.num_workers=0 --trainer.batch_size={batch} --trainer.max_iters={steps}"
    )


ASV_CONTINUOUS = asv("continuous base HEAD", answers.asv_slower)


def suites() -> Iterator[Scenario]:
    rich = Edited(RICH, {"asv.conf.json": config()}, [_SPLITS_TWICE])
    truth = {"time_fit", "time_fit_unicode_heavy"}
    yield Scenario("`compare`", "rich's suite", rich, compare(), ASV_CONTINUOUS, truth)
    for count in (5, 50):
        size = f"{count} benchmarks"
        yield Scenario("`compare`", size, Suite(count), compare(), ASV_CONTINUOUS, {"time_1"})

    torch = Yardstick("real_work", ["decode", "matmul", "adamw"], {"matmul": 0.25})
    size, truth = "3 torch operations", {"time_op('matmul')"}
    yield Scenario("`compare`", size, torch, compare(), ASV_CONTINUOUS, truth)
    spawned, forked = (
        compare("--launch-method spawn"),
        Command("forked", f"{compare().line}; [ $? = 1 ]"),
    )
    yield Scenario("Spawned workers", size, torch, spawned, forked, truth)


def pytest_tests() -> Iterator[Scenario]:
    ours = Command("stepwatch", f"ASV_PYTHONPATH=$PYTEST_BENCHMARK {compare().line}", answers.gate)
    tests = "benchmarking/bench_core.py"
    real = Edited(MARKDOWN_IT, {"asv.conf.json": config(pytest=[tests])}, [_PARSES_TWICE])
    peer = pytest_benchmark(tests)
    yield Scenario("pytest", "markdown-it-py's test", real, ours, peer, {"test_spec"})
    for count in (3, 30):
        suite, peer = Suite(count, "test"), pytest_benchmark("tests")
        yield Scenario("pytest", f"{count} tests", suite, ours, peer, {"test_1"})


def scripts() -> Iterator[Scenario]:
    slower, truth = Edited(MINGPT, _TEXT, [_SORTS]), {"track_step_time"}
    # hyperfine's twenty runs of the larger script would take a quarter of the quick pass.
    for batch, other in ((3, hyperfine(chargpt(3), "track_step_time")), (30, once(chargpt(30)))):
        ours, size = compare(f"--script '{chargpt(batch)}'"), f"minGPT, batch {batch}"
        yield Scenario("`--script`", size, slower, ours, other, truth, "track_peak_memory")
    for count in (10, 100):
        job = f"import lib\nfor _ in range({count}):\n    lib.work()\n"
        files = {"job.py": job, "lib.py": "def work():\n    sorted(map(str, range(20_000)))\n"}
        whole = Edited(None, files, [Edit("lib.py", "20_000", "25_000")])
        ours, peer = compare("--script job.py"), hyperfine("python job.py", "track_run_time")
        yield Scenario("No steps", f"{count} sorts", whole, ours, peer, {"track_run_time"})


def exact_answers() -> Iterator[Scenario]:
    for layers in (3, 30):
        files = asv_suite(_SIMULATED) | {"full.py": _MODEL.format(layers=layers)}
        full, floor = Edited(MINGPT, files, [_PROJECTS_TWICE]), once("python full.py")
        size, others = f"minGPT, {layers} layers", r"track_(bytes_moved|operator_calls)"
        yield Scenario("Counts", size, full, compare(), floor, {"track_flops"}, others)
    changed, truth = Edited(MINGPT, _TEXT, [_OTHER_GELU]), {"a failure", "the edited line"}
    for batch in (3, 30):
        ours = explained(f"--script '{chargpt(batch)}' --bench 'float64|rounding'")
        floor = once(chargpt(batch, steps=10))
        yield Scenario("Numerics", f"minGPT, batch {batch}", changed, ours, floor, truth)


def upgrades() -> Iterator[Scenario]:
    index = "export PIP_NO_INDEX=1 PIP_FIND_LINKS=$PWD/wheels"
    ours = Command("stepwatch", f"{index}; {compare().line}", answers.blamed_package)
    install = "python -m pip install --target ../packages -r requirements.txt"
    call = python("from benchmarks import suite; suite.time_work()")
    floor = once(f"{index}; {install} && PYTHONPATH=../packages {call}")
    for count in (2, 20):
        truth = {"time_work", "package1"}
        yield Scenario("Upgrades", f"{count} pins", Pins(count), ours, floor, truth)


def searches_and_records() -> Iterator[Scenario]:
    line = "stepwatch find base..HEAD --bench time_1 --json ../report.json"
    ours = Command("stepwatch", line, answers.found_commit)
    peer = asv("find base..HEAD time_1", answers.asv_found_commit)
    for count in (30, 300):
        suite = Suite(2, commits=count)
        yield Scenario("`find`", f"{count} commits", suite, ours, peer, {"the culprit"})
    ours = Command("stepwatch", "stepwatch run base..HEAD", answers.recorded_rises)
    peer = asv("run base..HEAD", answers.recorded_rises)
    for count in (2, 20):
        suite = Suite(2, commits=count)
        yield Scenario("`run`", f"{count} commits", suite, ours, peer, {"time_1 at the culprit"})


def histories() -> Iterator[Scenario]:
    sizes = {f"{count:,} commits": History(count, 50) for count in (200, 2000)}
    ours = Command("stepwatch", "stepwatch publish", answers.published_steps)
    peer = asv("publish", answers.asv_published_steps)
    for size, history in sizes.items():
        truth = {f"{name} at {step}" for name, step in history.steps.items()}
        yield Scenario("`publish`", size, history, ours, peer, truth)
    ours = Command("stepwatch", "stepwatch diff base HEAD --json ../report.json", answers.gate)
    peer = asv("compare base HEAD --machine runner", answers.asv_slower)
    for size, history in sizes.items():
        yield Scenario("`diff`", size, history, ours, peer, set(history.steps))


def first_steps() -> Iterator[Scenario]:
    ours = Command("stepwatch", "stepwatch check --json ../report.json", answers.failed_checks)
    failed = partial(printed, r"(suite\S+) +failed$")
    peer = asv("run --quick HEAD^!", failed)
    for count in (5, 50):
        suite = Suite(count, has_fault=True)
        yield Scenario("`check`", f"{count} benchmarks", suite, ours, peer, {"time_2"})
    ours = Command("stepwatch", "stepwatch doctor", partial(printed, r"✗.*(suite\.\w+)"))
    peer = asv("check", partial(printed, r"(suite\.\w+): setup"))
    for count in (5, 50):
        suite = Suite(count, has_fault=True)
        yield Scenario("`doctor`", f"{count} benchmarks", suite, ours, peer, {"time_2"})
    line = "stepwatch init --yes --source $PYTHONPATH/.."
    ours, truth = Command("stepwatch", line, _set_up), {"asv.conf.json", "benchmarks", ".github"}
    for count in (2000, 20_000):
        large, floor = Edited(MINGPT, _TEXT, other_files=count), once(chargpt(3, steps=1))
        yield Scenario("`init`", f"minGPT, {count:,} files", large, ours, floor, truth)


def interfaces() -> Iterator[Scenario]:
    nothing = Edited(None, {"asv.conf.json": config()})
    ours = Command("stepwatch", "stepwatch --help", partial(printed, r"\b(publish)\b"))
    peer = asv("--help", partial(printed, r"\b(publish)\b"))
    yield Scenario("`--help`", "nothing", nothing, ours, peer, {"publish"})

    for layers in (2, 20):
        flags = f"--backend cpu --dtype float32 --layers {layers} --warmup-steps 2 --iterations 20"
        line = f"stepwatch bench train {flags} --json ../report.json"
        ours, floor = (
            Command("stepwatch", line, _parameters),
            once(python(_PLAIN_TRAINING.format(layers=layers))),
        )
        # Of width 64: embeddings for 256 tokens and 64 places, the blocks, and a last norm.
        parameters = (256 + 64) * 64 + layers * (12 * 64**2 + 2 * 64) + 64
        yield Scenario("`bench`", f"{layers} layers", nothing, ours, floor, {str(parameters)})

    ours = Command("stepwatch", python(_CALLS_COMPARE), _REGRESSED)
    for count in (5, 50):
        suite, size = Suite(count, "track"), f"{count} exact metrics"
        yield Scenario("Python API", size, suite, ours, ASV_CONTINUOUS, {"track_1"})

    job = "GITHUB_WORKSPACE=$PWD GITHUB_REPOSITORY=a/b GITHUB_SHA=$(git rev-parse HEAD)"
    line = f"{job} GITHUB_EVENT_PATH=../event.json stepwatch github judge"
    ours = Command("stepwatch", line, _REGRESSED, f"echo '{json.dumps(_EVENT)}' > ../event.json")
    for count in (2000, 20_000):
        suite = Suite(3, other_files=count)
        yield Scenario(
            "`github judge`", f"{count:,} files", suite, ours, ASV_CONTINUOUS, {"time_1"}
        )


def _set_up(output: Output) -> list[str]:
    wanted = ("asv.conf.json", "benchmarks", ".github")
    return [] if output.exit_code else [name for name in wanted if (output.repo / name).exists()]


def _parameters(output: Output) -> list[str]:
    return [str(row["parameters"]) for row in answers.report(output)["rows"]]


QUICK_PASS = [
    *suites(),
    *pytest_tests(),
    *scripts(),
    *exact_answers(),
    *upgrades(),
    *searches_and_records(),
    *histories(),
    *first_steps(),
    *interfaces(),
]
