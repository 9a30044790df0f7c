import multiprocessing.queues
import queue
from unittest import mock

import pytest

from stepwatch import UserError
from stepwatch.script_host import memory
from stepwatch.script_host.queues import Queues
from stepwatch.script_host.stepper import StepEnds
from stepwatch.workloads import CheckFailed
from stepwatch.workloads.script.command import ScriptCommand, parse_command
from stepwatch.workloads.script.printed import printed_metrics, read_figure


@pytest.mark.parametrize(
    "typed",
    [
        "train.py --name 'a b'",
        '  python3 -u train.py  --name "a b"\n',
        ".venv/bin/python train.py \\\r\n  --name a\\ b",
        "uv run --frozen --extra gpu --group=a -- python train.py --name 'a b'",
        ["train.py", "--name", "a b"],
    ],
)
def test_a_command_means_the_same_however_it_is_typed(typed):
    assert parse_command(typed) == ScriptCommand("train.py", False, ("--name", "a b"), {})


def test_variables_and_modules():
    expected = ScriptCommand("a.b", True, ("X=2",), {"X": "1"})
    assert parse_command("X=1 python -m a.b X=2") == expected


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("python", "names no script"),
        ("train.py 'a", "Check its quotes"),
        ("| tee log", "names no script"),
        ("--steps 5", "cannot begin with --steps"),
        ("poetry run train.py", "give the command without poetry"),
        ("uv run --with torch train.py", "cannot take --with"),
    ],
)
def test_what_is_no_python_script_is_refused(typed, said):
    with pytest.raises(UserError, match=said):
        parse_command(typed)


@pytest.mark.parametrize(
    ("better", "names"),
    [
        ("higher", "tokens_per_s tok_s images_per_second throughput fps train_mfu val_accuracy"),
        ("lower", "latency_ms step_time time_per_token ms_per_step peak_gb elapsed_s"),
        ("same", "loss score accuracy_error"),
    ],
)
def test_a_figures_name_gives_its_direction(better, names):
    metrics = printed_metrics(dict.fromkeys(names.split(), "(1)"))
    assert {metric.name: metric.better for metric in metrics} == dict.fromkeys(
        names.split(), better
    )


def test_a_stated_direction_wins():
    (metric,) = printed_metrics({"tokens_per_s": ("(1)", "lower")})
    assert (metric.unit, metric.better) == ("tokens/s", "lower")


@pytest.mark.parametrize(
    ("printed", "said"),
    [
        ({"a": r"\d+"}, "needs one group"),
        ({"a": "("}, "not a regular expression"),
        ({"a b": "(1)"}, "cannot name"),
        ({"a": ("(1)", "up")}, "direction of a is unknown"),
    ],
)
def test_a_bad_figure_is_refused(printed, said):
    with pytest.raises(UserError, match=said):
        printed_metrics(printed)


def test_figures_are_read_as_printed_and_a_decimal_comma_is_not_guessed_at():
    assert list(map(read_figure, ["1,234,567.5", "12.5,", "3.", "1e-3"])) == [
        1234567.5,
        12.5,
        3,
        1e-3,
    ]
    assert isinstance(read_figure("12,5"), CheckFailed)


@pytest.mark.parametrize(
    ("order", "ends"),
    [("abcabcabc", "a..a..a.."), ("aabbbb", "aa.bbb"), ("gddgddgdd", "g.d.dd.dd")],
)
def test_one_of_several_optimizers_ends_the_steps(order, ends):
    chooser = StepEnds()
    assert "".join(name if chooser.ends_step(name) else "." for name in order) == ends


@pytest.mark.parametrize(("order", "ends"), [("abcabc", "..c..c"), ("aaabab", ".aa.a.")])
def test_the_first_step_waits_for_every_optimizer_that_has_been_made(order, ends):
    chooser, unstepped, found = StepEnds(), set(order), ""
    for name in order:
        unstepped.discard(name)
        found += name if chooser.ends_step(name, is_last=not unstepped) else "."
    assert found == ends


def test_a_queue_that_empties_at_an_epochs_end_has_not_been_drained(monkeypatch):
    for kind in (queue.Queue, multiprocessing.queues.Queue):
        monkeypatch.setattr(kind, "__init__", kind.__init__)  # so that it is restored
    queues, batches, seen = Queues(), queue.Queue(), []
    for _ in range(8):
        batches.put(1)
    for step in range(40):
        queues.look()
        seen.append(queues.longest(1))
        if step == 14:
            assert queues.longest(15) == 0  # it was used up within those steps
        if step < 8:
            batches.get()
    assert (seen[10], seen[-1]) == (8, 0)


def test_a_script_that_resets_its_cards_peak_hides_none(monkeypatch):
    peaks = [300]
    torch = mock.Mock()
    torch.cuda.reset_peak_memory_stats = lambda: peaks.append(100)
    monkeypatch.setattr(memory, "after_import", lambda name, act: name == "torch" and act(torch))
    monkeypatch.setattr(memory, "TensorBytes", mock.Mock())
    monkeypatch.setattr(memory, "device_in_use", lambda: "cuda")
    monkeypatch.setattr(memory, "_peak_of_process", lambda device: peaks[-1])
    peak = memory.PeakMemory(is_wanted=True)
    torch.cuda.reset_peak_memory_stats()
    assert (peaks[-1], peak.read("cuda", is_thorough=True)) == (100, 300)
