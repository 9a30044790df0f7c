"""Whole commands, on scripts, benchmarks and tests that save over the user's checkpoints."""

import pytest

from stepwatch.environments.checkouts import symlinks
from stepwatch.environments.guarding import VIEWS_VARIABLE
from stepwatch.init.trial import try_modules
from tests.guard.guarded import contents, require_supervisor, variables_for

both_guards = pytest.mark.parametrize("guard", ["view", "portable"])

RESUMES = """
    import itertools, os, pathlib, sys
    out = pathlib.Path(sys.argv[1])
    start = int((out / "last.pt").read_text())
    (out / "best.pt").unlink()
    for step in itertools.count(start + 1):
        pathlib.Path("draft").write_text(str(step))
        os.replace("draft", out / "last.pt")
        print("resumed from", start)
"""
CACHES = """
    import pathlib, subprocess, sys, lib
    DATA = pathlib.Path(lib.__file__).resolve().with_name("data")
    def track_tokens():
        if not (cache := DATA / "tokens").exists():
            cache.write_text((DATA / "text").read_text() * lib.TIMES)
        return len(cache.read_text())
    track_tokens.deterministic = True
    def track_emptied():
        subprocess.run([sys.executable, "-c", f"open('{DATA}/other', 'w')"], check=True)
        return 1 + len((DATA / "other").read_text())
"""
SAVES_BESIDE_ITSELF = """
    import pathlib
    def test_save(benchmark):
        weights = pathlib.Path(__file__).with_name("weights.pt")
        with weights.open("ab") as file:
            file.write(b"new")
        assert weights.read_bytes().startswith(b"ww")
        benchmark(sum, range(10))
"""
PRINTED = ("--printed", r"start:same=from (\d+)", "--bench", "track_start$", "--no-explain")


@pytest.fixture
def out(repo):
    repo.commit({"train.py": RESUMES, ".gitignore": ".asv/\nout/\ndata/\n__pycache__/\n"})
    repo.write({"out/last.pt": "700", "out/best.pt": "600"})
    return repo.path / "out"


@both_guards
def test_every_run_of_a_script_resumes_from_the_users_own_checkpoint(repo, out, guard):
    before = contents(out)
    script = ("--script", "train.py out", "--link", "out")
    done = repo.compare("HEAD", *script, *PRINTED, env=variables_for(guard))
    (row,) = done.rows.values()
    assert (row["verdict"], row["base"], row["head"]) == ("unchanged", 700, 700)
    assert row["pairs"] > 1
    assert contents(out) == before


@both_guards
def test_a_folder_elsewhere_is_private_or_refused_by_name(repo, out, tmp_path, guard):
    before = contents(elsewhere := out.rename(tmp_path / "runs"))
    script = ("--script", f"train.py {elsewhere}")
    done = repo.compare("HEAD", *script, *PRINTED, env=variables_for(guard))
    if guard == "view":
        assert [row["head"] for row in done.rows.values()] == [700]
    else:
        assert done.returncode == 2
        assert f"{elsewhere}/best.pt" in done.stderr and "--writable PATH" in done.stderr
    assert contents(elsewhere) == before


def test_a_refusal_to_another_program_is_no_fault_of_the_commit(repo, tmp_path):
    require_supervisor()
    (last := tmp_path / "last.pt").write_text("mine")
    removes = f"import subprocess\ndef time_it(): subprocess.run(['rm', '{last}'], check=True)"
    repo.commit({"benchmarks/s.py": removes})
    done = repo.compare(env=variables_for("portable") | {"LANGUAGE": "C"})
    assert done.returncode == 2
    assert str(last) in done.stderr and "--writable PATH" in done.stderr
    assert last.read_text() == "mine"


@both_guards
def test_the_flag_lets_a_file_change_and_a_swallowed_refusal_is_noted(repo, tmp_path, guard):
    suite = f"""
        import contextlib
        def track_it():
            for name in ("log", "last.pt"):
                with contextlib.suppress(OSError), open(f"{tmp_path}/{{name}}", "a") as file:
                    file.write("+")
            return 1
    """
    repo.commit({"benchmarks/s.py": suite})
    for name in ("log", "last.pt"):
        (tmp_path / name).write_text("mine")
    done = repo.compare("HEAD", "--writable", "../log", env=variables_for(guard))
    assert (tmp_path / "log").read_text().startswith("mine++")
    assert (tmp_path / "last.pt").read_text() == "mine"
    assert guard == "view" or f"kept from changing {tmp_path}/last.pt" in done.report["notes"][-1]


@both_guards
@pytest.mark.parametrize("launch", ["fork", "spawn"])
def test_what_a_side_makes_in_linked_data_is_its_own(repo, out, guard, launch):
    repo.commit({"benchmarks/s.py": CACHES, "lib.py": "TIMES = 1"})
    repo.write({"lib.py": "TIMES = 2", "data/other": "mine"})
    for text in ("abc", "abcde"):  # the second command reuses the checkouts
        repo.write({"data/text": text})
        before = contents(repo.path / "data")
        flags = ("--link", "data", "--no-explain", "--launch-method", launch)
        rows = repo.compare(*flags, env=variables_for(guard)).rows
        assert {name: (row["base"], row["head"]) for name, row in rows.items()} == {
            "s.track_tokens": (len(text), 2 * len(text)),
            "s.track_emptied": (1, 1),
        }
        assert contents(repo.path / "data") == before


@both_guards
def test_a_pytest_benchmark_saves_over_its_own_copy_of_a_large_file(repo, guard):
    repo.configure(stepwatch={"pytest": ["tests"]})
    repo.commit({"tests/test_it.py": SAVES_BESIDE_ITSELF, "tests/weights.pt": "w" * 2**21})
    done = repo.stepwatch("check", env=variables_for(guard))
    assert done.returncode == 0, done.stdout
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.slow
@both_guards
def test_a_module_that_init_tries_is_guarded(tmp_path, monkeypatch, guard):
    monkeypatch.setenv(VIEWS_VARIABLE, variables_for(guard).get(VIEWS_VARIABLE, "1"))
    (tmp_path / "last.pt").write_text("mine")
    (tmp_path / "saves.py").write_text(f"open('{tmp_path}/last.pt', 'w')")
    trial = try_modules((tmp_path,), ("saves",), timeout_s=600)
    assert "saves" in (trial.imported if guard == "view" else trial.failed)
    assert (tmp_path / "last.pt").read_text() == "mine"


def test_a_folder_too_large_to_mirror_stays_a_link(tmp_path, monkeypatch):
    monkeypatch.setattr(symlinks, "MOST_MIRRORED", 2)
    (checkout := tmp_path / "checkout").mkdir()
    for name, files in {"small": "a", "large": "ab"}.items():
        (tmp_path / name / "inner").mkdir(parents=True)
        for file in files:
            (tmp_path / name / "inner" / file).touch()
        (checkout / name).symlink_to(tmp_path / name)
    symlinks.mirror_folders(checkout, lambda folder: False)
    links = [str(link.relative_to(checkout)) for link in symlinks.leading_out(checkout)]
    assert sorted(links) == ["large", "small/inner/a"]
