"""The blamed line, in the pull request's diff and as a link."""

import zipfile

from stepwatch.github.pull_request.profiles import pack_profiles
from stepwatch.results.comparison import Cause
from tests.github.workspace import comparison, report, result, runner, shown

PATCH = "@@ -3,2 +3,3 @@ def f(x):\n     a = 1\n-    x = fast(x)\n+    # why\n+    x = slow(x)"


def blaming(name, file="my net.py", changed=True):
    where = {"file": file, "line": 9, "changed": changed, "source": "x = slow(x)"}
    return result(name, "regressed", causes=(Cause("aten::mm", 9, 9, 0.001, 0.004, **where),))


def test_a_changed_line_is_annotated_once_where_the_pull_request_has_it(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    pull, run = workspace.propose({"my net.py": "", "old.py": ""})
    github.patches[pull["number"]] = PATCH
    elsewhere = blaming("s.time_c", "old.py", changed=False), blaming("s.time_d", "absent.py")
    workspace.deliver(run, "cpu", blaming("s.time_a"), blaming("s.time_b"), *elsewhere)
    for _ in range(2):
        assert report(workspace, pull) == 1
    (annotation,) = github.checks[-1]["annotations"]
    assert (annotation["path"], annotation["start_line"]) == ("my net.py", 5)
    assert "s.time_a on cpu: 1 s → 1.50 s (+50.0%)\n  aten::mm" in annotation["message"]
    assert "s.time_b" in annotation["message"]
    home = run["html_url"].partition("/actions/")[0]
    link = f"[`my net.py:9`]({home}/blob/{'b' * 40}/my%20net.py#L9)"
    _, first, rest = shown(github, pull)[1].split("\n", 2)
    assert first.endswith(f"`s.time_a` `+50.0%`, at {link}.") and link in rest


def test_both_sides_profiles_go_into_the_artifact(tmp_path):
    traces = {side: tmp_path / f"s.{side}.trace.json" for side in ("base", "head")}
    for side, path in traces.items():
        path.write_text(side)
    row = result(verdict="regressed", profiles={side: str(p) for side, p in traces.items()})
    pack_profiles(comparison(row), tmp_path)
    with zipfile.ZipFile(tmp_path / "profiles.zip") as archive:
        assert [archive.read(path.name) for path in traces.values()] == [b"base", b"head"]
