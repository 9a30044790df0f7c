from stepwatch.explain.site_causes import site_causes
from stepwatch.measure.processes.replies import ReportedSite
from stepwatch.measure.worker.sites import ProjectFiles

BREAK = "graph break: Tensor.item()"


def causes(tmp_path, sources, sites):
    roots, files, found = {}, {}, {}
    for side, source, own in zip(("base", "head"), sources, sites, strict=True):
        (tmp_path / side).mkdir()
        (model := tmp_path / side / "model.py").write_text(source)
        roots[side] = [(tmp_path / side, ".")]
        files[side] = ProjectFiles({"roots": roots[side], "sources": []})
        found[side] = [
            ReportedSite(what, ((str(model), n), ("/lib/x.py", 1)), 1) for what, n in own
        ]
    return [(c.name, c.line, c.base_calls, c.head_calls) for c in site_causes(found, roots, files)]


def test_an_old_break_is_not_blamed_although_its_line_moved_and_was_edited(tmp_path):
    sources = ("a = x.item()\nb = 1\n", "new = 0\nc = y.sum().abs().item()\na2 = x.item()\nb = 1\n")
    sites = ([(BREAK, 1)], [(BREAK, 2), (BREAK, 3)])
    assert causes(tmp_path, sources, sites) == [(BREAK, 2, 0, 1)]


def test_a_guard_that_fails_with_a_new_value_in_each_step_is_one_cause(tmp_path):
    failed = [(f"recompiled, as this guard failed: self.step == {n}", 1) for n in range(7)]
    assert causes(tmp_path, ("x\n", "x\n"), ([], failed)) == [(failed[0][0], 1, 0, 7)]
