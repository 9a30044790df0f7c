import re

import json5
import pytest

from stepwatch.environments.guarding import VIEWS_VARIABLE
from stepwatch.init.config_text import with_settings
from stepwatch.init.starter import starter_suite
from stepwatch.init.survey import survey
from tests.init.projects import LANGUAGE_MODEL, new_project

VISION = """
    from torch import nn


    class Pretrained(nn.Module):
        def __init__(self, pretrained=True):
            super().__init__()
            self.parts = nn.ModuleList([Classifier(10), Classifier(10)])
            open(MARK, "w")


    class Huge(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.Sequential(Classifier(10), nn.Linear(10, 4_000_000))

        def forward(self, x):
            return self.parts(x)


    class Classifier(nn.Module):
        def __init__(self, num_classes):
            super().__init__()
            self.features = nn.Conv2d(1, 2, 3)
            self.head = nn.Linear(2 * 26 * 26, num_classes)

        def forward(self, x):
            return self.head(self.features(x).flatten(1))
"""


@pytest.mark.parametrize(
    ("source", "importable"),
    [
        ("import logging\nlog = logging.getLogger(__name__)\ndef f(): print(1)", True),
        ("def main(): ...\nif __name__ == '__main__':\n    main()", True),
        ("try:\n    import fast\nexcept ImportError:\n    fast = None", True),
        ("def main(): ...\nmain()", False),
        ("model = load_checkpoint('big.pt')", False),
        ("for step in steps: loss = step", False),
        ("from helpers.job import settings", False),
        ("def broken(:", False),
    ],
)
def test_only_modules_that_just_define_things_are_imported(tmp_path, source, importable):
    repo = new_project(tmp_path, {"subject.py": source, "helpers/job.py": "settings = launch()"})
    assert survey(repo.path).modules == (("subject",) if importable else ())


@pytest.mark.slow
def test_a_model_is_chosen_that_is_small_and_reads_no_weights(tmp_path, monkeypatch):
    monkeypatch.setenv(VIEWS_VARIABLE, "0")  # or a download would leave no mark
    mark = tmp_path / "downloaded"
    files = {"nets/vision.py": VISION.replace("MARK", repr(str(mark)))}
    starter = starter_suite(survey(new_project(tmp_path / "project", files).path), timeout_s=600)
    assert "return Classifier(num_classes=10)" in starter.source
    assert "torch.randn(self.batch_size, 1, 28, 28)" in starter.source
    assert 'throughput_unit, batch_size = "samples", 4' in starter.source
    assert not mark.exists()
    assert starter.warnings == (
        "The starter suite leaves out nets.vision.Pretrained (it may load or download weights).",
        "The starter suite leaves out nets.vision.Huge (it has over 30,000,000 parameters).",
    )
    offer = starter.source[starter.source.index("# class Full") : starter.source.index("# Any asv")]
    assert "return Classifier(num_classes=10)" in offer
    compile(re.sub(r"(?m)^# ?", "", offer), "offer", "exec")


def test_a_package_that_must_be_built_is_imported_once_it_is(tmp_path):
    files = {"setup.py": "setup(ext_modules=[])", "kit/__init__.py": "from . import _compiled"}
    found = survey(new_project(tmp_path, files).path)
    starter = starter_suite(found)
    assert found.layout == "a package that has to be built"
    assert (starter.measures, starter.warnings) == ("the time to import kit", ())


@pytest.mark.parametrize(
    ("framework", "line"), [("mlx.core", 'backend = "mlx"'), ("transformers", "from_config")]
)
def test_the_commented_example_suits_the_framework_and_is_python(tmp_path, framework, line):
    repo = new_project(tmp_path, {"lazy.py": f"def build():\n    import {framework}"})
    source = starter_suite(survey(repo.path)).source
    example = source[source.index("# from stepwatch") : source.index("# Any asv")]
    assert line in example
    compile(re.sub(r"(?m)^# ?", "", example), "example", "exec")


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1}',
        '{"a": [1,],}',
        "/* { */ {\r\n\ta: 'it\\'s }', // b: \"2\r\n\t/* c: 3, */\r\n}\r\n// }",
        '{\n  "url": "http://example.com/*" // no comma\n}\n',
    ],
)
def test_adding_our_section_keeps_every_character(text):
    added = with_settings(text, {"start": "v1"})
    assert json5.loads(added) == json5.loads(text) | {"stepwatch": {"start": "v1"}}
    remaining = iter(added)
    assert all(character in remaining for character in text)
    assert added.count("\r\n") in (0, added.count("\n"))


def test_a_packages_own_modules_are_imported_and_never_just_an_empty_file(tmp_path):
    files = {
        "kit/__init__.py": '"""A kit."""\n__version__ = "1"',
        "kit/common.py": "def detect(): ...\nDTYPE = detect()",
        "kit/engine.py": "from kit.common import DTYPE",
        "kit/job.py": "from torch import nn  # nn.Module\nmain()",
        "kit/resume.py": "from kit import job",
    }
    starter = starter_suite(survey(new_project(tmp_path, files).path), ["-m kit.job"])
    assert starter.measures == "the time to import kit.common, kit.engine"
    assert "leaves out kit.job (importing it would run" in starter.warnings[0]
    offer = starter.source[starter.source.index("# from stepwatch.workloads") :]
    example = {}
    exec(re.sub(r"(?m)^# ?", "", offer.partition("# Any asv")[0]), example)
    assert example["Loop"].command == "-m kit.job"


@pytest.mark.parametrize(
    ("call", "timeout_s", "ended"),
    [("time.sleep(600)", 3, "ran out of time"), ("os._exit(1)", 600, "crash or an exit")],
)
def test_it_says_where_the_search_ended(tmp_path, call, timeout_s, ended):
    files = {"kit/__init__.py": f"import os, time\n{call}"}
    starter = starter_suite(survey(new_project(tmp_path, files).path), timeout_s=timeout_s)
    assert starter.warnings[0].endswith(f"{ended} while it was importing kit.")


def test_modules_are_tried_with_the_path_that_benchmarks_get(tmp_path, monkeypatch):
    found = survey(new_project(tmp_path / "project", {"kit/__init__.py": "import lent"}).path)
    (folder := tmp_path / "packages").mkdir()
    (folder / "lent.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(folder))
    assert starter_suite(found).measures == "the time to import kit"


def test_what_a_failed_package_leaves_behind_is_not_taken_for_importable(tmp_path):
    files = {
        "kit/__init__.py": "from kit import layers\nimport absent",
        "kit/layers.py": "def block(): 'an nn.Module'",
        "kit/models.py": "def net(): 'an nn.Module'",
    }
    starter = starter_suite(survey(new_project(tmp_path, files).path))
    assert starter.measures == "the size of the checkout"
    assert [warning for warning in starter.warnings if "leaves out" in warning] == [
        "The starter suite leaves out kit (ModuleNotFoundError: No module named 'absent')."
    ]


@pytest.mark.slow
def test_one_model_of_many_that_no_script_names_may_be_declined(tmp_path):
    files = dict.fromkeys(["dense.py", "sparse.py"], LANGUAGE_MODEL)
    found, asked = survey(new_project(tmp_path, files).path), []
    starter = starter_suite(found, timeout_s=600, is_the_model=asked.append)
    assert (asked, starter.measures) == (["dense.Net"], "the time to import dense, sparse")


@pytest.mark.slow
def test_a_dense_model_may_take_images(tmp_path):
    model = """
        from torch import nn
        class Dense(nn.Module):
            def __init__(self, input_size=784):
                super().__init__()
                self.layer = nn.Linear(input_size, 10)
            def forward(self, x):
                batch, channels, width, height = x.size()
                return self.layer(x.view(batch, -1))
    """
    starter = starter_suite(survey(new_project(tmp_path, {"net.py": model}).path), timeout_s=600)
    assert starter.measures == "a training step of a small Dense"
