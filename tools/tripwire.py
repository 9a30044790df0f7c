"""Which benchmarks run the functions that a commit edited, found without stepwatch's tracing.

Each such function is made to end its process, so asv reports those benchmarks as failed.
"""

import ast
import itertools
import json
import tempfile
from pathlib import Path

from tests.yardstick.make_repo import git

WIRE = ast.parse("__import__('os')._exit(1)").body[0]


def functions(tree):
    """Methods too. A nested function counts as part of the one around it."""
    for node in tree.body:
        if isinstance(node, ast.ClassDef):
            yield from functions(node)
        elif isinstance(node, ast.FunctionDef):
            yield node


def wired(old_source, new_source):
    unedited = set(map(ast.dump, functions(ast.parse(old_source))))
    tree = ast.parse(new_source)
    for function in functions(tree):
        if ast.dump(function) not in unedited:
            function.body.insert(ast.get_docstring(function) is not None, WIRE)
    return ast.unparse(tree)


def commit_wires(repo, commit):
    """A child of `commit`, on no branch."""
    edited = git(repo, "diff", "--name-only", "--diff-filter=M", f"{commit}~1", commit, "*.py")
    with tempfile.TemporaryDirectory() as folder:
        git(repo, "worktree", "add", "--detach", folder, commit)
        for name in edited.splitlines():
            file = Path(folder, name)
            file.write_text(wired(git(repo, "show", f"{commit}~1:{name}"), file.read_text()))
        git(folder, "commit", "--all", "--message", "End the process in each edited function")
        return git(folder, "rev-parse", "HEAD")


def failed(results_file):
    """The benchmarks that have no value in one of asv's results files."""
    names = set()
    for name, (values, params, *_) in json.loads(results_file.read_text())["results"].items():
        cells = list(itertools.product(*params))
        for cell, value in zip(cells, values or [None] * len(cells), strict=True):
            if value is None:
                names.add(f"{name}({', '.join(cell)})" if cell else name)
    return names
