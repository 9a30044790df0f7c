"""A user's own method on a workload keeps its asv version, whatever becomes of our `setup`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import stepwatch
from stepwatch import workloads

SUITE = """
from stepwatch import Script, SimulatedStep, TrainStep
class Model:
    def make_model(self): pass
class Train(Model, TrainStep):
    def track_own(self): return 1
    def time_own(self): pass
class Counted(Model, SimulatedStep):
    def track_own(self): return 1
class Loop(Script):
    command = "train.py"
    def track_own(self): return 1
"""
# As release 0c4d95b gives them, whose `setup` methods asv hashed as they stood.
RELEASED = {
    "s.Train.time_own": "97a513738e7d41d5d8d77255fcfb8a32",
    "s.Train.track_own": "fd25932f0f0c055f67e1168ab3e4ee96",
    "s.Counted.track_own": "f8b37be849adb3324f758610cedcc35f",
    "s.Loop.track_own": "745d3fa47526c32c789b52a12796e309",
}
DISCOVER = "import sys, asv_runner.discovery as d; d.list_benchmarks(sys.argv[1], sys.stdout)"


def own_versions(folder, source):
    """From stock asv's discovery. A copy of stepwatch in `folder` comes before the real one."""
    (suite := folder / "suite").mkdir()
    (suite / "__init__.py").touch()
    (suite / "s.py").write_text(source)
    command = [sys.executable, "-B", "-c", DISCOVER, str(suite)]
    listed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(folder)})
    return {b["name"]: b["version"][:32] for b in json.loads(listed) if b["name"].endswith("_own")}


def test_editing_every_setup_of_ours_changes_no_version(tmp_path):
    copy = shutil.copytree(Path(stepwatch.__file__).parent, tmp_path / "stepwatch")
    for path in (copy / "workloads").rglob("*.py"):
        path.write_text(
            re.sub(r"(?m)^    def setup\(.*\n", r"\g<0>        'edited'\n", path.read_text())
        )
    is_the_copy = "assert TrainStep.setup.__doc__ == Script.setup.__doc__ == 'edited'"
    assert own_versions(tmp_path, SUITE + is_the_copy) == RELEASED


def test_editing_the_users_method_still_changes_its_version(tmp_path):
    versions = own_versions(tmp_path, SUITE.replace("return 1", "return 2"))
    assert [name for name in RELEASED if versions[name] == RELEASED[name]] == ["s.Train.time_own"]


def test_no_workload_lets_asv_hash_the_code_of_its_setup():
    exported = (getattr(workloads, name) for name in workloads.__all__)
    setups = {each.setup for each in exported if hasattr(each, "setup")}
    assert setups and [setup for setup in setups if not hasattr(setup, "pretty_source")] == []
