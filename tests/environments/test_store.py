import os
import sys

from packaging.requirements import Requirement

from stepwatch.environments.interpreter import describe_interpreter
from stepwatch.environments.packages.store import PackageStore
from tests.wheels import Wheels


def test_packages_that_are_installed_together_each_get_their_own_files(tmp_path):
    wheels = Wheels(tmp_path / "index")
    script = {"one_a-1.dist-info/entry_points.txt": "[console_scripts]\ngo = one_a:main"}
    wheels.add("one_a", "1", files=script | {"space/__init__.py": "", "space/a,b.txt": ""})
    wheels.add("two", "1", files={"space/__init__.py": "", "two-1.data/data/share/two.txt": ""})
    host = describe_interpreter(sys.executable)
    store = PackageStore(tmp_path / "store", host, os.environ | wheels.variables, print)
    laid = store.lay([Requirement("one-a==1"), Requirement("two==1")])

    def files(folder):
        paths = (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
        return {path for path in paths if "dist-info" not in path and "__pycache__" not in path}

    assert {package.name: files(package.folder) for package in laid} == {
        "one-a": {"one_a/__init__.py", "bin/go", "space/__init__.py", "space/a,b.txt"},
        "two": {"two/__init__.py", "space/__init__.py", "share/two.txt"},
    }
