"""Random projects whose benchmarks add up numbers from many kinds of places, and random edits."""

import re

MODULES, FUNCTIONS = 4, 3
RUN_ALL = f"""
import importlib, os
for n in range({MODULES}):
    if not os.fork():
        name = f"s{{n}}.track_it"
        print(name, importlib.import_module(f"benchmarks.s{{n}}").track_it(), flush=True)
        os._exit(0)
    os.wait()
"""
_HEADER = """
import functools, importlib, os, pathlib, subprocess, sys
HERE = pathlib.Path(__file__).parent
CONSTANT = 10
def call(module, name): return getattr(importlib.import_module("pkg.m" + str(module)), name)()
def plus(amount): return lambda function: lambda: function() + amount
def child(module, name):
    code = f"import pkg.m{module} as m; print(m.{name}())"
    return int(subprocess.check_output([sys.executable, "-B", "-c", code]))
def optional():
    try: return importlib.import_module("pkg." + "ext" + "ra").VALUE
    except ImportError: return 0
class Box:
    size = 20
    @property
    def held(self): return self.size + 1000
"""


def _term(rng, module):
    """Calls go only to later modules, by names that no reading of the source would find."""
    terms = ["CONSTANT", "default", "Box().held", "optional()", "len(os.listdir(HERE / 'notes'))"]
    terms += [
        "int((HERE / ('tab' + 'le.m' + 'd')).read_text())",
        "int((HERE / 'w.bin').read_text())",
    ]
    if module + 1 < MODULES:
        target = f"{rng.randrange(module + 1, MODULES)}, 'f' + '{rng.randrange(FUNCTIONS)}'"
        terms += [f"call({target})"] * 6 + [f"child({target})"]
    return rng.choice(terms)


def project(rng):
    files = {"pkg/__init__.py": "", "pkg/table.md": "1", "pkg/w.bin": "1", "pkg/notes/a.md": ""}
    for m in range(MODULES):
        functions = (
            f"@plus(30)\ndef f{f}(default=40): return 1000 + {_term(rng, m)} + {_term(rng, m)}\n"
            for f in range(FUNCTIONS)
        )
        files[f"pkg/m{m}.py"] = _HEADER + "".join(functions)
        files[f"benchmarks/s{m}.py"] = f"import pkg.m{m} as m\ndef track_it(): return m.f0() + 50\n"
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


def suite(files, rng):
    return _replace_one(files, rng, r"\+ 50", lambda *_: "+ 51", "benchmarks/")


EDITS = [
    *[_increment(r"\b1\d{3}\b")] * 4,  # in a function's body
    _increment(r"(?<=CONSTANT = )\d+|(?<=size = )\d+"),
    _increment(r"(?<=plus\()\d+|(?<=default=)\d+"),
    *(new_call, data_file, new_file, new_module, suite),
]
