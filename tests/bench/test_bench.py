import json
import sys

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoConfig

from stepwatch.backends import Absent
from stepwatch.bench import resources, table
from stepwatch.cli import app
from stepwatch.workloads.reference.train import Train
from stepwatch_reference import moe
from tests.repos import run_module
from tests.workloads.fixtures import one_thread_and_no_selection  # noqa: F401
from tests.workloads.support import needs

QUICK = ["--backend", "cpu", "--iterations", "2", "--threads", "1"]


@pytest.fixture
def bench(monkeypatch, capsys, tmp_path):
    """Runs the program in this process, which has torch imported already."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stepwatch", "bench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            app.main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app.signal, "signal", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return run


def rows_of(text):
    stored = json.loads(text, parse_constant=pytest.fail)
    assert stored["format"] == 1
    return stored["rows"]


def test_the_program_prints_only_json_when_asked_for_it():
    done = run_module("stepwatch", "bench", "train", *QUICK, "--loss-steps", 2, "--json", "-")
    assert done.returncode == 0, done.stderr
    (row,) = rows_of(done.stdout)
    assert (row["backend"], row["dtype"], row["requested_dtype"]) == ("cpu", "float32", "float32")
    assert row["mfu"] == row["tokens_per_s"] * row["flops_per_token"] / row["peak_flops_per_s"]
    assert row["tokens_per_s"] == row["tokens_per_step"] / row["step_s"]
    assert row["mfu_basis"] == "measured matmul ceiling"


def test_a_configuration_file_gives_a_model_with_random_weights(bench, tmp_path):
    AutoConfig.for_model("gpt2", n_layer=1, n_embd=8, n_head=2, vocab_size=64).save_pretrained(".")
    code, out, _ = bench(
        "train", *QUICK, "--model", "config.json", "--loss-steps", 1, "--json", "-"
    )
    assert code == 0
    assert rows_of(out)[0]["flops_per_token"] == 6 * (12 * 8**2 + 64 * 8) + 12 * 8 * 64
    assert "transformers" in rows_of(out)[0]["versions"]


def test_a_row_gives_the_shape_of_its_checkpoint_and_not_the_presets(bench):
    short = [*QUICK, "--loss-steps", 1, "--json", "-"]
    assert bench("train", *short, "--model", "qwen3", "--layers", 1, "--save", "runs")[0] == 0
    settings = rows_of(bench("train", *short, "--checkpoint", "runs")[1])[0]["settings"]
    assert (settings["layers"], settings["kv_heads"]) == (1, 2)


def test_a_checkpoint_in_the_way_is_refused_before_anything_is_measured(
    bench, monkeypatch, tmp_path
):
    (tmp_path / "step-30.pt").touch()
    monkeypatch.setattr(Train, "warm_up", lambda self: pytest.fail("it began to measure"))
    code, _, errors = bench("train", *QUICK, "--save", ".")
    assert code == 2
    assert "step-30.pt exists already" in errors


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_damaged_checkpoint_exits_2(bench, tmp_path, name, kept):
    AutoConfig.for_model("gpt2", n_layer=1, n_embd=8, n_head=2, vocab_size=64).save_pretrained(".")
    path = tmp_path / name
    (save_file if name.endswith("safetensors") else torch.save)({"weight": torch.ones(99)}, path)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * kept)])
    code, _, errors = bench("generate", *QUICK, "--checkpoint", ".")
    assert (code, "damaged or incomplete" in errors) == (2, True), errors


@pytest.mark.parametrize("flags", ["--gradient-checkpointing", "--model config.json"])
def test_what_mlx_cannot_run_costs_no_other_backend_its_row(bench, flags):
    needs("mlx")
    AutoConfig.for_model("gpt2", n_layer=1, n_embd=8, n_head=2, vocab_size=64).save_pretrained(".")
    short = ["train", *flags.split(), "--iterations", 1, "--loss-steps", 1, "--json", "-"]
    code, out, _ = bench(*short, "--backend", "all")
    rows = {row["backend"]: row for row in rows_of(out)}
    assert (code, "step_s" in rows["cpu"], "skipped" in rows["mlx"]) == (0, True, True)
    assert bench(*short, "--backend", "mlx")[0] == 2


def test_the_finite_gradient_guard_alone_has_its_settings(bench):
    _, out, _ = bench("guard", *QUICK, "--guard", "finite-gradients", "--layers", 1, "--json", "-")
    assert rows_of(out)[0]["settings"]["layers"] == 1


def test_parity_adds_its_reference_and_outlives_a_cell_that_raises(bench, monkeypatch):
    def rope(x, real=moe.rope):
        if "bfloat16" in str(x.dtype):
            raise NotImplementedError("no such kernel")
        return real(x)

    monkeypatch.setattr(moe, "rope", rope)
    code, out, _ = bench("parity", *QUICK, "--dtype", "BF16,fp16", "--json", "-")
    reference, raised, sound = rows_of(out)
    assert code == 1
    assert (reference["dtype"], reference["loss_delta_vs_cpu_fp32"]) == ("float32", 0)
    assert raised["error"] == "NotImplementedError: no such kernel"
    assert sound["loss_delta_vs_cpu_fp32"] == sound["last_loss"] - reference["last_loss"]


def test_parity_fails_beyond_a_tolerance_and_keeps_the_figures(bench):
    code, out, _ = bench("parity", *QUICK, "--dtype", "bf16", "--tolerance", "bf16=1,1e-9")
    assert code == 1
    assert "cpu bfloat16 failed: the gradient on cpu is" in out


def test_the_cpu_budget_sets_the_threads(bench, monkeypatch):
    monkeypatch.setattr(resources, "usable_cores", lambda: 3)
    short = ["--backend", "cpu", "--dtype", "fp32", "--loss-steps", 1, "--iterations", 1]
    short += ["--layers", 1, "--warmup-steps", 0]
    for budget, threads in (([], 2), (["--cpu-budget-percent", 10], 1)):
        assert rows_of(bench("parity", *short, *budget, "--json", "-")[1])[0]["threads"] == threads


def test_a_guard_below_its_floor_exits_1_with_its_figures(bench):
    small = ["--members", 2, "--minimum-reduction", 1e9]
    code, out, _ = bench("guard", *QUICK, *small, "--json", "-")
    (row,) = rows_of(out)
    assert code == 1
    assert row["scoped_reduction"] == row["scoped_s"] / row["scoped_cached_s"]
    assert 0 < row["step_overhead"] < 1
    assert {"manifest_build_s", "cached_fetch_s", "finite_fused_s"} <= row.keys()


def test_two_saved_runs_stand_side_by_side_as_unpaired(bench):
    bench("generate", *QUICK, "--label", "[bold]a\x1b[2J", "--json", "a.json")
    bench("generate", *QUICK, "--new-tokens", 1, "--json", "b.json")
    code, out, _ = bench("show", "a.json", "b.json")
    assert code == 0
    assert "[bold]a\\x1b[2J: cpu float32 b.json: cpu float32" in " ".join(out.split())
    assert "new_tokens differs: 16, 1" in out
    assert "Unpaired" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --backend cuda", "the cuda backend is absent: no GPU"),
        ("train --backend all,cuda", "the cuda backend is absent: no GPU"),
        ("parity --dtype fp8", "no dtype 'fp8'"),
        ("train --preset huge", "no preset 'huge'"),
        ("train --model nobody/nothing", "cannot load the model 'nobody/nothing'"),
        ("train --model qwen3 --attention magic", "--attention"),
        ("train --width 65", "multiple of --heads"),
        ("train --vocab-size 10000000000000", "out of memory on cpu. Lower --batch-size"),
        ("generate --checkpoint missing", "no checkpoint at missing"),
        ("generate --checkpoint .", "holds no checkpoint"),
        ("generate --checkpoint junk.pt", "not a checkpoint of the gpt model"),
        ("generate --step 3", "Give --checkpoint too"),
        ("generate --vocab-size 8", "the vocabulary holds only 8"),
        ("generate --temperature inf", "--temperature cannot be inf"),
        ("guard --guard finite-gradients --members 2", "--members does not apply"),
        ("train --model qwen3 --head-size 15", "--head-size must be even"),
        ("train --model nobody/nothing --checkpoint junk.pt", "only the gpt model reads"),
        ("train --model . --random-weights --revision v2", "--revision does not apply"),
        ("train --save junk.pt", "cannot make the folder junk.pt"),
        ("train --json .", "cannot write .: it is not a file"),
        ("generate --tokenizer nobody/nothing", "cannot load the tokenizer 'nobody/nothing'"),
        ("show junk.pt", "not a bench run"),
    ],
)
def test_bad_input_exits_2_and_says_what_to_change(
    bench, monkeypatch, tmp_path, arguments, message
):
    def only_cpu(name, real=table.open_backend):
        if name != "cpu":
            raise Absent("no GPU")
        return real(name)

    monkeypatch.setattr(table, "open_backend", only_cpu)
    (tmp_path / "junk.pt").write_text("junk")
    code, _, errors = bench(*arguments.split())
    assert code == 2
    assert message in errors
    assert "Traceback" not in errors


def test_simulate_counts_a_step_and_fails_one_that_does_not_fit(bench, tmp_path):
    flags = ("--layers", 1, "--batch-size", 32, "--device-name", "Tesla T4", "--dtype", "fp16")
    code, shown, _ = bench("simulate", *flags, "--json", "run.json")
    (row,) = rows_of((tmp_path / "run.json").read_text())
    weights = 12 * 768**2 + 50257 * 768
    assert row["flops_per_step"] == 32 * 1024 * (6 * weights + 12 * 768 * 1024)
    assert code == 1 and row["peak_memory_bytes"] > 15 * 2**30
    assert "Tesla T4 has 15 GiB" in shown and "every value is finite" in shown
    assert bench("show", "run.json")[1].splitlines()[1:] == shown.splitlines()[1:]
