"""Random projects whose benchmarks add up numbers from many kinds of places, and random edits."""

import re

MODULES, FUNCTIONS = 4, 3
RUN_ALL = f"""
import importlib, itertools, os, sys
for n in range({MODULES}):
    if not os.fork():
        suite = importlib.import_module(f"benchmarks.s{{n}}")
        first = suite.track_it()
        for name in [name for name in sys.modules if name.startswith("pkg.m")]:
            sys.modules[name].CALLS = itertools.count(500)
        print(f"s{{n}}.track_it", first, suite.track_it(), flush=True)
        os._exit(0)
    os.wait()
"""
_HEADER = """
import functools, itertools, os, pathlib, pydoc, subprocess, sys
HERE = pathlib.Path(__file__).parent
CONSTANT = 10
def plus(amount): return lambda function: lambda: function() + amount
def child(code): return int(subprocess.check_output([sys.executable, "-B", "-c", code]))
def optional():
    try: from pkg.extra import VALUE
    except ImportError: return 0
    return VALUE
CALLS = itertools.count()
def late(function): return function() if next(CALLS) >= 500 else 0
class Box:
    size = 20
    @property
    def held(self): return self.size + 1000
"""


def _term(rng, module):
    """Calls go only to later modules, and some begin only after hundreds of calls."""
    terms = ["CONSTANT", "default", "Box().held", "optional()", "len(os.listdir(HERE / 'notes'))"]
    terms += [
        "int((HERE / ('tab' + 'le.m' + 'd')).read_text())",
        "int((HERE / 'w.bin').read_text())",
    ]
    terms *= 2
    if module + 1 < MODULES:
        other, function = f"pkg.m{rng.randrange(module + 1, MODULES)}", rng.randrange(FUNCTIONS)
        call = f"getattr(pydoc.locate('{other}'), 'f' + '{function}')()"
        terms += [call, f"late(lambda: {call})"] * 3
    if module == 0:  # nobody calls it, so these two make only one benchmark depend on everything
        terms.append(f"late(lambda: __import__('pkg.m' + '{MODULES - 1}', fromlist='_').CONSTANT)")
        terms.append(f"child('import {other} as m; print(m.f{function}())')")
    return rng.choice(terms)


def project(rng):
    files = {"pkg/__init__.py": "", "pkg/table.md": "1", "pkg/w.bin": "1", "pkg/notes/a.md": ""}
    for m in range(MODULES):
        functions = (
            f"@plus(30)\ndef f{f}(default=40): return 1000 + {_term(rng, m)} + {_term(rng, m)}\n"
            for f in range(FUNCTIONS)
        )
        files[f"pkg/m{m}.py"] = _HEADER + "".join(functions)
        files[f"benchmarks/s{m}.py"] = (
            f"import pkg.m{m} as m\ndef track_it(): return m.f0() + m.f1() + 50\n"
            "track_it.deterministic = True\n"
        )
    return files


def _replace_one(files, rng, pattern, new, folder="pkg/"):
    places = [
        (path, found)
        for path, text in files.items()
        if path.startswith(folder)
        for found in re.finditer(pattern, text)
    ]
    path, found = rng.choice(places)
    text = new(path, found[0])
    return {path: files[path][: found.start()] + text + files[path][found.end() :]}


def _increment(pattern):
    def edit(files, rng):
        return _replace_one(files, rng, pattern, lambda _, number: str(int(number) + 1))

    edit.__name__ = pattern
    return edit


def new_call(files, rng):
    return _replace_one(
        files, rng, r": return 1\d{3}", lambda path, old: f"{old} + {_term(rng, int(path[-4]))}"
    )


def data_file(files, rng):
    return {rng.choice(["pkg/table.md", "pkg/w.bin"]): "2"}


def new_file(files, rng):
    return {"pkg/notes/b.md": ""}


def new_module(files, rng):
    return {"pkg/extra.py": "VALUE = 7"}


def unit_test(files, rng):
    return {"tests/test_m0.py": "import pkg.m0"}


def suite(files, rng):
    return _replace_one(files, rng, r"\+ 50", lambda *_: "+ 51", "benchmarks/")


EDITS = [
    *[_increment(r"\b1\d{3}\b")] * 4,  # in a function's body
    _increment(r"(?<=CONSTANT = )\d+|(?<=size = )\d+"),
    _increment(r"(?<=plus\()\d+|(?<=default=)\d+"),
    *(new_call, data_file, new_file, new_module, unit_test, suite),
]
