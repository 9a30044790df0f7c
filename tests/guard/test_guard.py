"""Real processes try to change real files, under each form of the guard."""

import json
import os
import socket
import sqlite3
import tempfile
from pathlib import Path

import pytest

from stepwatch.guard.mounts import PRIVATE, READ_ONLY, REAL
from stepwatch.guard.plan import is_private, plan
from stepwatch.guard.rules import Rules
from tests.guard.guarded import VIEWS, contents, every_guard, every_view, run_guarded
from tests.lacking import lacking
from tests.workloads.support import needs

pytestmark = pytest.mark.slow

# Each gets a folder of its own, which holds `last`, `last.npy`, `link`, `empty/` and `old/best`.
PYTHONS_WAYS = {
    "write": "open(at / 'last', 'w').write('x')",
    "append": "open(at / 'last', 'a').write('x')",
    "update": "io.FileIO(at / 'last', 'r+').write(b'x')",
    "bytes": "os.write(os.open(bytes(at / 'last'), os.O_WRONLY), b'x')",
    "relative": "os.chdir(at / 'old'); Path('../last').write_text('x')",
    "through a link": "(at / 'link').write_text('x')",
    "through a new link": "new.symlink_to(at); (new / 'last').write_text('x')",
    "through /proc": "f = open(at / 'last'); open(f'/dev/fd/{f.fileno()}', 'w')",
    "truncate": "os.truncate(at / 'last', 0)",
    "replace": "(at / 'draft').write_text('x'); os.replace(at / 'draft', at / 'last')",
    "replace from afar": "new.write_text('x'); new.replace(at / 'last')",
    "move away": "shutil.move(at / 'last', new)",
    "rename a folder": "os.rename(at / 'old', at / 'older')",
    "remove": "os.remove(at / 'last')",
    "remove a link": "os.remove(at / 'link')",
    "remove a folder": "os.rmdir(at / 'empty')",
    "remove a tree": "shutil.rmtree(at / 'old')",
    "copy over": "new.write_text('x'); shutil.copy2(new, at / 'last')",
    "chmod": "os.chmod(at / 'last', 0o600)",
    "touch": "(at / 'last').touch()",
    "numpy": "numpy.save(at / 'last', numpy.ones(1))",
    "memmap": "numpy.memmap(at / 'last')[0] = 0",
    "sqlite": "sqlite3.connect(at / 'runs.db').execute('create table more (x)')",
}
LIBRARIES_WAYS = {
    "torch": "torch.save(WEIGHTS, at / 'last')",
    "torch.jit": "torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save(at / 'last')",
    "safetensors": "safetensors.torch.save_file(WEIGHTS, at / 'last')",
    "safetensors.numpy": "safetensors.numpy.save_file({'w': numpy.ones(1)}, filename=at / 'last')",
    "mlx": "mx.save(str(at / 'last'), mx.ones(1))",
}
UNSEEN_BY_PYTHON = {
    **{
        line: f"shell({line!r}, at)"
        for line in (
            *("echo x > last", "echo x >> link", "rm -r old", "rmdir empty", "mv last away"),
            *("cp last.npy last", "truncate -s 0 last", "sed -i s/a/b/ last", "ln -sf old link"),
            *("env -i /bin/rm last", "(sleep 0.1; rm last && echo gone &) | grep gone"),
        )
    },
    "in a thread": "ThreadPoolExecutor().submit(shell, 'rm last', at).result()",
    "fopen": "assert ctypes.CDLL(None).fopen(bytes(at / 'last'), b'r+')",
    "C": "assert ctypes.CDLL(None).unlink(bytes(at / 'last')) == 0",
    "descriptor": "os.open('last', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open(at, os.O_RDONLY))",
}
SHELL = (
    "from concurrent.futures import ThreadPoolExecutor; "
    "shell = lambda line, at: subprocess.run(line, shell=True, cwd=at, check=True)"
)
TRIES_EACH = """
    import ctypes, io, json, os, shutil, sqlite3, subprocess, numpy
    from pathlib import Path
    {imports}
    own, ended = Path.cwd(), {{}}
    for number, (name, way) in enumerate({ways!r}.items()):
        at, new = Path({runs!r}, str(number)), own / f"new-{{number}}"
        try:
            exec(way)
            ended[name] = "done"
        except Exception as error:
            ended[name] = str(error)
    print(json.dumps(ended))
"""
LIBRARIES = (
    "import torch, safetensors.torch, safetensors.numpy, mlx.core as mx; "
    "WEIGHTS = dict(w=torch.ones(1))"
)


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "a, b: c/home").mkdir(parents=True)
    return (tmp_path / "a, b: c").resolve()


def fill(folder):
    (folder / "old").mkdir(parents=True)
    (folder / "empty").mkdir()
    for name in ("last", "last.npy", "old/best"):
        (folder / name).write_text("a week of training")
    (folder / "link").symlink_to("last")
    with sqlite3.connect(folder / "runs.db") as database:
        database.execute("create table runs (x)")
    database.close()
    return folder


def try_each(guard, disk, ways, imports=""):
    runs = disk / "home/runs"
    for number in range(len(ways)):
        fill(runs / str(number))
    before = contents(runs)
    (said,) = run_guarded(
        guard, disk, TRIES_EACH.format(ways=ways, runs=str(runs), imports=imports)
    )
    assert {name: state for name, state in contents(runs).items() if name in before} == before
    return json.loads(said)


def write(path, text="new"):
    return f"open({str(path)!r}, 'w').write({text!r})"


def read(path):
    return f"print(open({str(path)!r}).read())"


@every_guard
def test_no_way_of_writing_changes_a_file_of_the_users(guard, disk):
    needs("mlx")
    ended = try_each(guard, disk, PYTHONS_WAYS | LIBRARIES_WAYS, LIBRARIES)
    expected = "done" if guard in VIEWS else f"refused to change {disk}/home/runs/"
    assert {name: said for name, said in ended.items() if expected not in said} == {}


@pytest.mark.parametrize("guard", [*VIEWS, "portable"])
def test_nor_does_compiled_code_or_another_program(guard, disk):
    ended = try_each(guard, disk, UNSEEN_BY_PYTHON, SHELL)
    assert {said == "done" for said in ended.values()} == {guard in VIEWS}


def test_another_program_gets_its_own_copy_of_a_linked_file_and_may_make_new_ones(disk):
    data, own = fill(disk / "tree/data"), disk / "own"
    own.mkdir()
    (own / "last").symlink_to(data / "last")
    script = (
        "echo ! >> last; mkdir ../new; cp last ../new/a; cd ../new; mv a b; cp b c; rm b; cat c"
    )
    program = f"import os; os.system({script!r})"
    assert run_guarded("portable", disk, program, linked=[data]) == ["a week of training!"]
    assert (data / "last").read_text() == "a week of training"
    assert list(contents(disk / "new")) == ["c"]


@every_guard
def test_a_hard_link_is_no_way_in(guard, disk):
    way = "os.link(at / 'last', at / 'twin'); (at / 'twin').open('a').write('x')"
    assert try_each(guard, disk, {"hard link": way}) == {"hard link": "done"}


@every_view
def test_each_side_sees_its_own_changes_and_none_is_left(guard, disk):
    runs = fill(disk / "runs")
    before = contents(runs)
    changes = f"{write(runs / 'last')}; {write(runs / 'cache')}"
    listing = f"import os; print('cache' in os.listdir({str(runs)!r}))"
    looks = [(side, look) for side in ("base", "head") for look in (read(runs / "last"), listing)]
    said = run_guarded(guard, disk, changes, *looks)
    assert said == ["", "new", "True", "a week of training", "False"]
    assert contents(runs) == before
    assert [path for path in (disk / "own").rglob("*") if path.name == "cache"] == []


@every_view
def test_reading_copies_nothing(guard, disk):
    (disk / "data.bin").write_bytes(b"1" * 2**22)
    program = f"""
        import numpy, pathlib
        total = int(numpy.memmap({str(disk / "data.bin")!r}, mode="r").sum())
        print(total, *pathlib.Path().rglob("data.bin"))
    """
    assert run_guarded(guard, disk, program) == [str(ord("1") * 2**22)]


@every_guard
def test_what_is_writable_really_changes_and_its_neighbours_do_not(guard, disk):
    folder, beside = fill(disk / "cache"), fill(disk / "runs")
    replace = f"import os; {write(beside / 'x')}; os.replace({str(beside / 'x')!r}, {{!r}})"
    remove = "import os; os.remove({!r})"
    before = contents(beside)
    run_guarded(
        guard,
        disk,
        write(folder / "old/best"),
        replace.format(str(beside / "last")),
        f"import os; os.mkdir({str(beside / 'later')!r}); {write(beside / 'later/file')}",
        write(beside / "old/best"),
        write(beside / "last.npy"),
        *(remove.format(str(beside / name)) for name in ("last.npy", "link")),
        writable=[folder, beside / "last", beside / "later"],
    )
    written = (folder / "old/best", beside / "last", beside / "later/file")
    assert [path.read_text() for path in written] == ["new"] * 3
    del before["last"]
    assert {name: state for name, state in contents(beside).items() if name in before} == before


@every_guard
def test_a_shared_folder_takes_new_files_for_both_sides_and_keeps_the_old(guard, disk):
    data = fill(disk / "data")
    programs = (write(data / "tokens"), write(data / "last"), ("head", read(data / "tokens")))
    assert run_guarded(guard, disk, *programs, shared=[data])[-1] == "new"
    assert (data / "last").read_text() == "a week of training"


@every_guard
def test_caches_are_really_written_but_not_what_lies_beside_them(guard, disk):
    runs = fill(disk / "hub/runs")  # in HF_HOME
    cached = [disk / "hub/hub/model", disk / "home/.cache/torch/hub/model"]
    cached.append(disk / "home/.cache/pip/wheel")
    for _ in range(2):
        assert run_guarded(guard, disk, *map(write, [*cached, runs / "last"]))[:3] == [""] * 3
    assert [path.read_text() for path in cached] == ["new"] * 3
    assert (runs / "last").read_text() == "a week of training"


@every_guard
def test_a_cache_variable_does_not_open_a_disk_that_holds_runs(guard, disk, monkeypatch):
    runs, model = fill(disk / "scratch/runs"), fill(disk / "scratch/models--a--b")
    named = fill(disk / "my-cache")
    monkeypatch.setenv("HF_HUB_CACHE", str(disk / "scratch"))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(named))
    files = [folder / "last" for folder in (runs, model, named)]
    run_guarded(guard, disk, *map(write, files))
    assert [file.read_text() for file in files] == ["a week of training", "new", "new"]


def test_without_a_view_a_new_file_can_be_rewritten_until_the_user_edits_it(disk):
    saved = disk / "home/runs/last"
    save = f"import os; os.makedirs({str(saved.parent)!r}, exist_ok=True); {write(saved)}"
    clear = f"import shutil; shutil.rmtree({str(saved.parent)!r})"
    assert run_guarded("portable", disk, save, save) == ["", ""]
    assert run_guarded("portable", disk, save, clear, save) == ["", "", ""]
    saved.write_text("the user's own run")
    move = f"import os; os.rename({str(saved.parent)!r}, 'away')"
    assert all("refused" in said for said in run_guarded("portable", disk, save, clear, move))
    assert saved.read_text() == "the user's own run"


@every_guard
def test_devices_shared_memory_and_servers_still_work(guard, disk):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{short}/socket")
        server.listen()
        program = f"""
            import multiprocessing, multiprocessing.shared_memory as shared, socket
            open("/dev/null", "w").write("x")
            multiprocessing.Lock()
            shared.SharedMemory(create=True, size=1).unlink()
            socket.socket(socket.AF_UNIX).connect("{short}/socket")
            print("connected")
        """
        assert run_guarded(guard, disk, program) == ["connected"]


@every_guard
def test_data_in_shared_memory_is_the_users_too(guard, disk):
    if not Path("/dev/shm").is_dir():
        lacking("there is no /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        last = fill(Path(folder)) / "last"
        removes = [] if guard == "python only" else [f"import os; os.system('rm {last}')"]
        run_guarded(guard, disk, write(last), *removes)
        assert last.read_text() == "a week of training"


def test_a_disk_that_someone_else_owns_takes_changes_under_the_linked_folder(disk):
    if os.geteuid():
        lacking("only root can give a folder away")
    data = fill(disk / "group/data")
    os.chown(data.parent, 4321, 4321)
    programs = (write(data / "last"), read(data / "last"))
    assert run_guarded("unprivileged view", disk, *programs, linked=[data]) == ["", "new"]
    assert (data / "last").read_text() == "a week of training"


@pytest.mark.quick
def test_a_plan_goes_around_other_mounts(disk):
    home = fill(disk / "home")
    rules = Rules([str(home / "old/ours")], [], [], [], [], False, "", "")
    steps = plan(rules, {Path("/"): "ext4", home / "empty": "nfs"}, [])
    kinds = {path: kind for kind, path in steps}
    names = ("empty", "old", "old/ours", "last", "link")
    assert [kinds[str(home / n)] for n in names] == [PRIVATE, PRIVATE, REAL, READ_ONLY, READ_ONLY]
    private = [is_private(home / name, steps) for name in ("old/x", "old/ours/x", "x")]
    assert private == [True, False, False]
