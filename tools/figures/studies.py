"""The longer studies of how often an answer is right. `--repeat` turns a scenario into a rate."""

from collections.abc import Iterator
from dataclasses import replace

from tests.yardstick.make_repo import OPERATIONS
from tools.figures import answers, blame_corpus, numerics_corpus
from tools.figures.inputs import Edited, Public, Suite, Yardstick
from tools.figures.running import Scenario
from tools.figures.scenarios import ASV_CONTINUOUS, asv, compare, explained

NANOGPT = Public("karpathy/nanoGPT", "3adf61e154c3fe3fca428ad6bc3818b27a3b8291")
_FLAGS = "--budget 30s --no-explain"
_BLAMED = {"a failure", "the edited line"}


def detection() -> Iterator[Scenario]:
    """Spinning stretches an operation by a known ratio, which real work does not."""
    ours = replace(compare(_FLAGS), answer=answers.uncovered)
    yield Scenario("detection", "harmless", Yardstick("subject", OPERATIONS), ours, None, ())
    slowed = ("decode", "matmul", "adamw")
    truth = {f"time_op('{name}')" for name in slowed}
    for share in (0.03, 0.05):
        spins = Yardstick("subject", OPERATIONS, dict.fromkeys(slowed, share))
        yield Scenario("detection", f"{share:.0%} of spinning", spins, ours, None, truth)
    works = Yardstick("real_work", [*slowed, "loss", "clip"], dict.fromkeys(slowed, 0.05))
    peer = asv("continuous base HEAD --factor 1.02", answers.asv_slower)
    yield Scenario("detection", "5% of real work", works, compare(_FLAGS), peer, truth)


def hidden_costs() -> Iterator[Scenario]:
    for name, share in (("periodic", 0.5), ("collects", 1.0), ("set_up_15", 0.1)):
        slower = Yardstick("awkward", [name], {name: share})
        yield Scenario("hidden cost", name, slower, compare(), None, {f"time_op('{name}')"})


def large_suite() -> Iterator[Scenario]:
    yield Scenario("large suite", "300", Suite(300), compare(), ASV_CONTINUOUS, {"time_1"})


def blame() -> Iterator[Scenario]:
    for name, edit in blame_corpus.PLANTS.items():
        slower = Edited(None, blame_corpus.FILES, [edit])
        yield Scenario("blame", name, slower, explained(), None, _BLAMED)


def numerics() -> Iterator[Scenario]:
    for subject, (files, command) in numerics_corpus.SUBJECTS.items():
        ours = explained(f"--script '{command}' --bench 'float64|rounding'")
        origin = NANOGPT if subject == "nanogpt" else None
        for corpus, truth in ((numerics_corpus.HARMLESS, set()), (numerics_corpus.BUGS, _BLAMED)):
            kind = "bug" if truth else "harmless"
            for name, edits in corpus[subject].items():
                edited = Edited(origin, files, edits)
                yield Scenario("numerics", f"{subject}, {kind}, {name}", edited, ours, None, truth)


STUDIES = [*detection(), *hidden_costs(), *large_suite(), *blame(), *numerics()]
