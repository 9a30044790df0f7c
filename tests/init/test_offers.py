from stepwatch.init.offers import find_offers
from tests.init.projects import new_project

MAIN = "\nif __name__ == '__main__':\n    main()"


def commands(repo):
    return tuple(script.command for script in find_offers(repo.path).scripts)


def test_what_the_readme_runs_comes_first_and_examples_last(tmp_path):
    loop = "def main(): optimizer.step()"
    files = {
        "README.md": "    kit pretrain tiny\n    kit pretrain --big\n`python kit/ppo.py`\nkit chat",
        "pyproject.toml": '[project]\nscripts = {kit = "kit.cli:main"}',
        "kit/pretrain.py": loop,
        "kit/chat.py": MAIN,
        "kit/data.py": f'"""For trainer.fit()."""{MAIN}',
    }
    files |= dict.fromkeys(["kit/ppo.py", "kit/dqn.py", "examples/train.py"], loop + MAIN)
    found = commands(new_project(tmp_path, files))
    assert found == ("kit pretrain", "kit/ppo.py", "kit/dqn.py", "examples/train.py")


def test_scripts_that_train_are_offered_and_the_likeliest_comes_first(tmp_path):
    files = {
        "distill.py": f"def main(): self.optim.step(){MAIN}",
        "kit/fit.py": f"from . import model\ndef main(): trainer.fit(model){MAIN}",
        "scripts/base_train.py": "while True:\n    opt.update(model, gradients)",
        "train.py": f"from kit import main{MAIN}",
        "kit/loop.py": "def step(): optimizer.step()",
        "sample.py": MAIN,
        "kit/printing.py": "for name in names:\n    _OPTIONS.update(name)",
        "tests/helper.py": f"optimizer.step(){MAIN}",
    }
    assert commands(new_project(tmp_path, files)) == (
        "train.py",
        "scripts/base_train.py",
        "distill.py",
        "-m kit.fit",
    )


def test_benchmarks_are_listed_by_their_folder_unless_unit_tests_share_it(tmp_path):
    files = {
        "benchmarks/ops/add_test.py": "def test_add(\n    shape=(1, 2), benchmark=None\n): pass",
        "benchmarks/test_setup.py": "def test_it(): pass",
        "tests/test_mixed.py": "@pytest.mark.benchmark\ndef test_it(): pass",
        "tests/test_unit.py": "def test_it(): torch.backends.cudnn.benchmark = True",
        "tests/speed/test_a.py": "def test_it(codspeed_benchmark): pass",
    }
    found = find_offers(new_project(tmp_path, files).path).pytest_paths
    assert found == ("benchmarks", "tests/speed", "tests/test_mixed.py")
