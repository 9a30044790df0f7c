"""Sides that differ in their command, their variables or their packages."""

import importlib.util

import pytest

import stepwatch
from stepwatch.comparing.configurations import labels_of
from stepwatch.measure.side import Variant
from tests.wheels import Wheels

SUITE = """
    import importlib, os
    import project

    def track_cost():
        names = [name for name in ("alpha", "beta", "gamma") if importlib.util.find_spec(name)]
        costs = [importlib.import_module(name).COST for name in names]
        return sum(costs) + project.COST + int(os.environ.get("MORE", 0))

    track_cost.deterministic = True
"""
BETA = "def track_it():\n    import beta\n    return beta.COST"
TRAIN = """
    import sys, time, torch
    rows, pause_s = int(sys.argv[1]), float(sys.argv[2])
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(60):
        time.sleep(pause_s)
        model(torch.ones(rows, 4)).square().mean().backward()
        optimizer.step()
"""


@pytest.fixture
def wheels(tmp_path):
    wheels = Wheels(tmp_path / "wheels")
    for name, costs in {"alpha": (1, 1), "beta": (1, 9), "gamma": (1, 1)}.items():
        for version, cost in enumerate(costs, 1):
            wheels.add(name, f"{version}.0", cost)
    return wheels


@pytest.fixture
def project(repo):
    repo.commit({"benchmarks/s.py": SUITE, "project.py": "COST = 1"})
    return repo


def pinning(version, names=("alpha", "beta", "gamma")):
    return {"requirements.txt": "".join(f"{name}=={version}\n" for name in names)}


def test_each_side_has_its_own_variables_and_packages_on_the_working_tree(project, wheels):
    project.write({"project.py": "COST = 100"})
    flags = ("--base-env", "MORE=2", "--head-with", "beta==2.0", "--affected")
    done = project.compare(*flags, env=wheels.variables)
    row = done.rows["s.track_cost"]
    assert (row["base"], row["head"]) == (102, 109)
    assert (done.report["base_label"], done.report["head_label"]) == ("MORE=2", "with beta==2.0")
    assert "beta absent → 2.0" in done.stdout
    assert "the same code" not in done.stdout


def test_what_a_sides_own_variable_breaks_is_not_fixed(project):
    project.commit({"benchmarks/t.py": "def track_other(): return 1"})
    done = project.compare("--base-env", "MORE=much")
    assert done.returncode == 2 and "fixed" not in done.stdout


@pytest.mark.slow
def test_the_python_api_takes_two_commands(repo):
    repo.commit({"train.py": TRAIN})
    scripts = ["train.py 2 0", "train.py 4 0"]
    comparison = stepwatch.compare(script=scripts, config=repo.path, bench="float64")
    assert (comparison.base_label, comparison.head_label, comparison.exit_code) == ("2", "4", 0)


def test_time_is_judged_per_sample_where_the_batches_differ(repo):
    repo.commit({"train.py": TRAIN})
    scripts = ("--script", "train.py 2 0.01", "--script", "train.py 16 0.02")
    flags = ("--bench", "step_time|float64", "--no-explain", "--threshold", "20%")
    done = repo.compare(*scripts, *flags)
    row = done.rows["script.Train.track_step_time"]
    assert (row["verdict"], row["per"]) == ("improved", "sample")
    assert "2 samples on base and 16 on head" in row["reason"]
    assert "times faster per sample, same numbers" in " ".join(done.stdout.split())


def test_a_label_holds_only_what_differs():
    base, head = (Variant(f"train.py --fast --size {size} --seed=1") for size in (2, "4 --more"))
    assert labels_of(base, head) == ("--size 2", "--size 4 --more")


def test_a_label_holds_no_secret():
    head = Variant(
        None, {"HF_TOKEN": "a1", "MAX_TOKENS": "5"}, ["lib @ https://me:b2@example.invalid"]
    )
    expected = "HF_TOKEN=*** MAX_TOKENS=5, with lib @ https://***@example.invalid"
    assert labels_of(Variant(), head) == (None, expected)


def test_find_blames_the_pin_that_broke_a_benchmark(project, wheels):
    wheels.add("beta", "3.0", cost="1 / 0")
    project.commit(pinning("1.0", ["beta"]))
    project.commit({"project.py": "COST = 1.0"})
    guilty = project.commit(pinning("3.0", ["beta"]))
    project.commit({"project.py": "COST = 1"})
    assert project.find("HEAD~3..HEAD", env=wheels.variables).report["commits"] == [guilty]


def test_raised_pins_are_measured_narrowed_and_installed_once(project, wheels):
    project.commit(pinning("1.0"))
    project.commit(pinning("2.0") | {"project.py": "COST = 1.0"})
    done = project.compare("HEAD~1", "HEAD", "--affected", env=wheels.variables)
    row = done.rows["s.track_cost"]
    assert (done.returncode, row["base"], row["head"]) == (1, 4, 12)
    versions = {"package": "beta", "base_version": "1.0", "head_version": "2.0"}
    assert row["causes"][0].items() >= versions.items()
    assert "beta 1.0 → 2.0" in done.stdout
    assert "Installing alpha 2.0, beta 2.0, gamma 2.0, beside" in done.stderr
    assert importlib.util.find_spec("beta") is None
    nowhere = wheels.variables | {"PIP_FIND_LINKS": ""}
    again = project.compare("HEAD~1", "HEAD", "--no-explain", env=nowhere)
    assert (again.returncode, "Installing" in again.stderr) == (1, False)


def test_the_code_is_not_excused_by_a_pin_that_moved_beside_it(project, wheels):
    project.commit(pinning("1.0", ["alpha"]))
    project.commit(pinning("2.0", ["alpha"]) | {"project.py": "COST = 5"})
    row = project.compare("HEAD~1", "HEAD", env=wheels.variables).rows["s.track_cost"]
    assert (row["causes"], row["reason"].startswith("the code is responsible")) == ([], True)


def test_a_dependency_of_a_pin_is_laid_too_and_can_be_the_cause(project, wheels):
    wheels.add("alpha", "3.0", requires=["beta>=2"])
    project.commit(pinning("1.0", ["alpha"]))
    project.commit(pinning("3.0", ["alpha"]))
    row = project.compare("HEAD~1", "HEAD", env=wheels.variables).rows["s.track_cost"]
    assert row["causes"][0]["name"] == "beta absent → 2.0"


def test_a_library_that_moves_out_of_the_repository_is_installed(project, wheels):
    project.commit({"beta/pyproject.toml": '[project]\nname = "beta"', "beta/beta.py": ""})
    project.git("rm", "-r", "beta")
    project.commit(pinning("2.0", ["beta"]) | {"benchmarks/s.py": BETA})
    assert project.compare("HEAD~1", env=wheels.variables).rows["s.track_it"]["head"] == 9


def test_a_new_file_for_the_docs_does_not_override_the_projects_pin(project, wheels):
    project.commit(pinning("1.0", ["beta"]) | {"plot.py": "import beta"})
    project.commit({"requirements-docs.txt": "beta==2.0"})
    done = project.compare("HEAD~1", env=wheels.variables)
    assert (done.returncode, "Installing" in done.stderr) == (0, False)


def test_a_pin_on_the_repositorys_own_package_is_not_installed(project, wheels):
    own = {"libs/beta/pyproject.toml": '[project]\nname = "beta"', "libs/beta/beta.py": ""}
    project.commit(own | pinning("1.0", ["beta"]))
    project.commit(pinning("3.0", ["beta"]))
    done = project.compare("HEAD~1", env=wheels.variables)
    assert (done.returncode, "Installing" in done.stderr) == (0, False)


def test_a_pin_that_cannot_be_had_is_no_pass(project, wheels):
    project.write(pinning("7.0", ["alpha"]))
    done = project.compare("HEAD", env=wheels.variables)
    assert done.returncode == 2
    assert "head needs packages of its own, but stepwatch cannot get alpha==7.0" in done.stderr
    project.configure(stepwatch={"pins": False})
    assert "was not read for pins" in project.compare("HEAD", env=wheels.variables).stdout


def test_find_bisects_releases_and_steps_over_one_that_cannot_be_installed(project, wheels):
    for minor, cost in enumerate((1, 1, 1, 1, 5, 5), 1):
        wheels.add("alpha", f"2.{minor}", cost, requires=["missing"] if minor == 3 else ())
    done = project.find("--package", "Alpha", "2.0..2.6", env=wheels.variables)
    report = done.report
    assert (report["outcome"], report["releases"], report["commits"]) == ("found", ["2.5"], [])
    assert report["unrunnable"] == ["2.3"]
    assert report["culprits"][0]["result"]["causes"][0]["name"] == "alpha 2.4 → 2.5"
    assert "Found: alpha 2.5" in done.stdout


def test_find_blames_the_commit_that_raised_a_pin(project, wheels):
    project.commit(pinning("1.0", ["beta"]))
    project.commit({"project.py": "COST = 1.0"})
    guilty = project.commit(pinning("2.0", ["beta"]))
    project.commit({"project.py": "COST = 1"})
    report = project.find("HEAD~3..HEAD", env=wheels.variables).report
    assert report["commits"] == [guilty]
    assert report["culprits"][0]["result"]["causes"][0]["package"] == "beta"


def test_find_goes_on_across_a_pin_that_the_code_was_adapted_to(repo, wheels):
    wheels.add("tabulate", "0.0.1", cost=1)
    old = {"project.py": "from tabulate import COST", "requirements.txt": "tabulate==0.0.1"}
    good = repo.commit(old | {"benchmarks/s.py": SUITE})
    for number in range(6):
        repo.commit({"project.py": f"from tabulate import COST\nNUMBER = {number}"})
    repo.commit({"project.py": "COST = 1", "requirements.txt": "tabulate"})
    guilty = repo.commit({"project.py": "COST = 2"})
    report = repo.find(f"{good}..HEAD", "--no-explain", env=wheels.variables).report
    assert (report["commits"], report["unrunnable"]) == ([guilty], [])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["compare", "--base-env", "NAME"], "NAME=VALUE"),
        (["compare", "--head-with", "a b"], "not a requirement"),
        (["compare", *["--script", "a.py"] * 3], "Give fewer"),
        (["find", "--package", "alpha", "2.0..1.0"], "not older"),
        (["find", "--package", "alpha", "main..HEAD"], "two of its versions"),
    ],
)
def test_bad_input_says_what_to_write(project, arguments, said):
    done = project.stepwatch(*arguments)
    assert (done.returncode, said in done.stderr) == (2, True)
