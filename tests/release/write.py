"""Write tests/release/NAME/ by running a release's own code.

    mkdir ../release && git archive COMMIT | tar -x -C ../release
    .venv/bin/python -m tests.release.write ../release COMMIT

First extend toy.py and suite/ with what the release added. A folder is never written again: the
tests hold every later commit to it.
"""

import argparse
import json
import os
import platform
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.release import toy
from tests.release.contents import json_fields
from tests.release.github import GitHub
from tests.release.project import (
    HERE,
    MACHINE,
    Project,
    git,
    read_json,
    run_in_one_process,
    run_init,
)
from tests.release.versions import pytest_versions, versions_of


class Writer:
    def __init__(self, source, scratch):
        self.source, self.scratch, self.out = source, scratch, scratch / "out"
        self.reports = self.out / "reports"
        self.reports.mkdir(parents=True)
        self.exit_codes = {}

    def write(self):
        run_init(self.scratch, self.out)
        self.export(toy.build(self.scratch / "toy").path, "main", "refs/pull/merge")
        project = Project(self.out, self.scratch)
        self.record_history(project)
        self.run_commands(project)
        self.use_every_setting(project)
        self.measure_pull_request(project)
        self.export(project.origin, "--all")
        suites = {"benchmarks": self.source / "benchmarks", "suite": HERE / "suite"}
        versions = {name: versions_of(path) for name, path in suites.items()}
        self.save("versions.json", versions | {"pytest": pytest_versions(self.scratch / "tested")})
        self.save(
            "release.json",
            {
                "python": "{}.{}".format(*sys.version_info),
                "commands": toy.COMMANDS,
                "exit_codes": self.exit_codes,
                "bench_commands": toy.BENCH_COMMANDS,
            },
        )
        self.list_surface()
        for path in filter(Path.is_file, self.out.rglob("*")):
            text = path.read_text()
            assert self.anonymous(text) == text, f"{path.name} names this machine"
            assert tempfile.gettempdir() not in text, f"{path.name} names a temporary folder"

    def export(self, repository, *refs):
        """Unlike a bundle, this is text. Importing it gives the same hashes."""
        (self.out / "branches.fast-export").write_text(git(repository, "fast-export", *refs))

    def record_history(self, project):
        import stepwatch
        from stepwatch.history.acceptances import Acceptance, write_acceptance

        site, records = self.scratch / "site", project.path / ".asv/results-stepwatch"
        with GitHub() as github:
            github.accept(7, project.git("rev-parse", toy.ACCEPTED))
            push = {"before": project.git("rev-parse", toy.FIRST)}
            out = self.scratch / "recorded"
            project.step("record", runner=MACHINE, event=push, github=github, out=out)
            for path in [*records.glob("investigations/*.json"), *out.rglob("investigations/*")]:
                path.write_text(self.anonymous(path.read_text()))
            github.upload_results(MACHINE, out)
            project.step("store", github=github)
            # As the history's job does once `/stepwatch accept` has named a benchmark.
            commit, names = project.git("rev-parse", toy.DIVERGED), ("suite.track_loss",)
            by_name = Acceptance(commit=commit, user="owner", pull_request=6, benchmarks=names)
            write_acceptance(project.path / ".asv/results", by_name)
            project.stepwatch("run", "main~2..main", "--machine=laptop", "--no-anchor", "--sync")
            project.step("site", out=site, github=github)
            project.step("issues", github=github)
        (issue,) = github.sent("POST", "issues")
        self.save("issue.json", issue)
        shutil.copy(site / "changes.json", self.reports)
        rows = stepwatch.load_history(repo=project.path)
        dated = [row | {"date": row["date"].isoformat()} for row in rows]
        self.save("load_history.json", dated)
        kinds = {name.split("/")[1] for name in project.stored() if name.startswith("stepwatch/")}
        assert kinds >= {"anchors", "acceptances", "failures", "watches", "investigations"}, kinds

    def run_commands(self, project):
        for name, arguments in toy.COMMANDS.items():
            self.exit_codes[name] = int(name in ("compare.json", "diff.json"))
            path = self.reports / name
            project.stepwatch(*arguments, "--json", path, exits_with=self.exit_codes[name])
            path.write_text(self.anonymous(path.read_text()))
        commands = [[*arguments, "--json", name] for name, arguments in toy.BENCH_COMMANDS.items()]
        run_in_one_process(commands, self.reports)
        shown = {}
        for name in toy.BENCH_COMMANDS:
            table = project.stepwatch("bench", "show", self.reports / name).stdout
            shown[name] = sorted(set(re.findall(r"\d+\.\d+", table.replace(",", ""))))
        self.save("bench-show.json", shown, levels=1)

    def use_every_setting(self, project):
        self.save("every-setting.json", toy.EVERY_SETTING, levels=3)
        assert project.machines_under(self.out / "every-setting.json") == [MACHINE, "laptop"]
        project.git("restore", "asv.conf.json")

    def measure_pull_request(self, project):
        event, part = project.check_out_the_pull_request(), self.reports / "part.json"
        project.step(
            "measure", event=event, runner=MACHINE, shard=1, out=self.reports, exits_with=1
        )
        part.write_text(self.anonymous(part.read_text()))
        with GitHub() as github:
            github.finish_run(event["pull_request"], part)
            out = self.scratch / "report"
            project.step("report", event=event, github=github, out=out, exits_with=1)
        (comment,) = github.sent("POST", "issues/9/comments")
        self.save("comment.json", comment)

    def list_surface(self):
        from tests.release.surface import documented, offered

        names = {key: documented(self.source, key, own) for key, own in offered().items()}
        fields = {}
        for name in sorted([*toy.COMMANDS, *toy.BENCH_COMMANDS]):
            types = json_fields(read_json(self.reports / name))
            fields[name] = {path: types[path] for path in documented(self.source, "fields", types)}
        self.save("surface.json", {"names": names, "fields": fields}, levels=3)
        used = set(re.findall(r'"(\w+)":', json.dumps(toy.EVERY_SETTING)))
        unused = {name.split("/")[-1] for name in names["settings"]} - used
        assert not unused, f"add {unused} to EVERY_SETTING in toy.py"

    def anonymous(self, text):
        """Reports hold the host's name, and tracebacks its paths. Nothing else is replaced."""
        places = {self.scratch: "/toy", self.source: "/release", sys.prefix: "/venv"}
        places |= {sys.base_prefix + "/lib": "/python/lib", HERE.parents[1]: "/stepwatch"}
        for path, replacement in places.items():
            text = text.replace(f"{path}/", f"{replacement}/")
        return re.sub(rf'("name": ?)"{re.escape(platform.node())}"', rf'\1"{MACHINE}"', text)

    def save(self, name, content, levels=2):
        (self.out / name).write_text(_lines(content, levels) + "\n")


def _lines(value, levels, indent=""):
    """JSON with one entry a line, down to `levels`."""
    if not (levels and value and isinstance(value, dict | list)):
        return json.dumps(value)
    if isinstance(value, list):
        entries, ends = [json.dumps(item) for item in value], "[]"
    else:
        inner = {key: _lines(item, levels - 1, f"{indent} ") for key, item in value.items()}
        entries, ends = [f"{json.dumps(key)}: {text}" for key, text in inner.items()], "{}"
    return f"{ends[0]}\n{indent} " + f",\n{indent} ".join(entries) + f"\n{indent}{ends[1]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", type=Path, help="an unpacked copy of the release")
    parser.add_argument("name", help="its commit or version, which names the folder")
    arguments = parser.parse_args()
    source, target = arguments.source.resolve(), HERE / arguments.name
    if target.exists():
        parser.error(f"{target} exists, and a release's folder is never written again")

    # Before stepwatch is first imported, here and in every child.
    sys.path.insert(0, str(source / "src"))
    os.environ["PYTHONPATH"] = str(source / "src")
    import stepwatch

    if not Path(stepwatch.__file__).is_relative_to(source):
        parser.error(f"{source} has no src/stepwatch")
    with tempfile.TemporaryDirectory() as scratch:
        writer = Writer(source, Path(scratch).resolve())
        writer.write()
        shutil.copytree(writer.out, target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
