"""What a repository holds, learned without running any of it."""

import ast
import functools
import keyword
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from stepwatch.environments import build_detection
from stepwatch.git import listed_python_files

_FRAMEWORKS = ("torch", "transformers", "mlx")
_NOT_THE_PRODUCT = re.compile(
    r"tests?|testing|test_.*|.*_test|conftest|setup|noxfile|docs?|examples?|bench(mark)?s?|scripts"
    r"|tools|third_party|vendor|__main__"
)
# Calls that a library makes as it is imported. Any other may be a script starting its work.
_HARMLESS_CALL = re.compile(
    r"get_?[lL]ogger|basicConfig|filterwarnings|TypeVar|NewType|ParamSpec|namedtuple|compile|Path"
    r"|resolve|dirname|abspath|join|get|getenv|device|is_available|manual_seed|seed|partial|object"
    r"|dict|list|set|frozenset|tuple|int|float|str|len|range|hasattr|getattr|sqrt|log|append|insert"
    r"|extend|update"
)
# A package's module that others import may call what it likes, unless it plainly is a script.
_PLAINLY_A_SCRIPT = re.compile(rb"(?m)^(for |while |with |(main|train|run)\(|\S.*parse_args\()")
_IMPORT_LINE = re.compile(rb"(?m)^[ \t]*(?:from|import) (.*)")
_LARGEST_MODULE_BYTES = 2**20
_MOST_MODULES = 40


@dataclass(frozen=True)
class Survey:
    roots: tuple[Path, ...]
    layout: str  # in words
    is_built: bool
    frameworks: tuple[str, ...]
    packages: tuple[str, ...]
    modules: tuple[str, ...]  # worth importing, and with no script's work at their top level
    empty: frozenset[str]  # modules with no statement
    with_models: tuple[str, ...]
    passed_over: tuple[str, ...]  # they define models, but look like scripts
    used: tuple[str, ...]  # the training script's own module, and the dotted names that it imports


def survey(project: Path, script: Path | None = None) -> Survey:
    roots = build_detection.source_roots(project)
    files = dict(_source_files(project, roots))
    texts = {name: path.read_bytes() for name, path in files.items()}
    packages = [n for n, path in files.items() if "." not in n and path.name == "__init__.py"]
    with_models = [name for name, text in texts.items() if b"nn.Module" in text]
    empty = frozenset(name for name, text in texts.items() if _is_empty(files[name], text))
    outermost = packages or [name for name in files if "." not in name]
    inside = [name for name in files if name.rpartition(".")[0] in empty.intersection(packages)]
    used = _used_by(script, files) if script else []
    with_models.sort(key=lambda name: (name not in used, name.count(".")))
    wanted = list(dict.fromkeys([*outermost, *with_models, *inside]))
    libraries = _library_modules(files, texts)
    parse = functools.cache(parse_python)
    inert = {
        name: _is_inert(name, files, set(libraries), parse)
        for name in (wanted or list(files))[:_MOST_MODULES]
    }
    is_built = build_detection.must_be_built(project)
    return Survey(
        roots=tuple(roots),
        layout=_in_words(project, [files[name] for name in packages], is_built),
        is_built=is_built,
        frameworks=tuple(
            name
            for name in _FRAMEWORKS
            if any(
                re.search(rb"(?m)^\s*(import|from) %b\b" % name.encode(), t) for t in texts.values()
            )
        ),
        packages=tuple(packages),
        modules=tuple(filter(inert.get, inert)),
        empty=empty,
        with_models=tuple(with_models),
        passed_over=tuple(name for name in with_models if inert.get(name) is False),
        used=tuple(used),
    )


def parse_python(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError, OSError):
        return None


def imported_names(tree: ast.Module, package: str = "") -> Iterator[str]:
    """Every dotted name that may be a module which `tree` imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _used_by(script: Path, files: Mapping[str, Path]) -> list[str]:
    own = [name for name, path in files.items() if path == script]
    tree = parse_python(script)
    package = own[0].rpartition(".")[0] if own else ""
    imported = list(imported_names(tree, package)) if tree else []
    siblings = [f"{package}.{name}" for name in imported if package]  # its folder is on the path
    return [*(own or ["__main__"]), *imported, *siblings]


def _in_words(project: Path, packages: list[Path], is_built: bool) -> str:
    if is_built:
        return "a package that has to be built"
    if not packages:
        return "flat scripts"
    folder = packages[0].parents[1]
    return "a package" if folder == project else f"a package in {folder.relative_to(project)}/"


def _source_files(project: Path, roots: list[Path]) -> Iterator[tuple[str, Path]]:
    for path in sorted(project / name for name in listed_python_files(project)):
        root = next(root for root in roots if path.is_relative_to(root))
        parts = [
            part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"
        ]
        usable = parts and all(
            part.isidentifier()
            and not keyword.iskeyword(part)
            and not _NOT_THE_PRODUCT.fullmatch(part)
            and part != "venv"
            for part in parts
        )
        if usable and path.is_file() and path.stat().st_size <= _LARGEST_MODULE_BYTES:
            yield ".".join(parts), path


def _is_empty(path: Path, text: bytes) -> bool:
    """Of anything that takes time to import. A version number and a docstring do not."""
    tree = None if re.search(rb"(?m)^\s*(import|from|def|class) ", text) else parse_python(path)
    return tree is not None and not any(isinstance(node, ast.Call) for node in ast.walk(tree))


def _library_modules(files: Mapping[str, Path], texts: Mapping[str, bytes]) -> list[str]:
    lines = b" ".join(line for text in texts.values() for line in _IMPORT_LINE.findall(text))
    imported = set(re.findall(r"\w+", lines.decode(errors="replace")))
    return [
        name
        for name, path in files.items()
        if path.stem in imported
        and path.with_name("__init__.py").is_file()
        and not _PLAINLY_A_SCRIPT.search(texts[name])
    ]


def _is_inert(
    name: str,
    files: Mapping[str, Path],
    seen: set[str],
    parse: Callable[[Path], ast.Module | None],
) -> bool:
    """Whether importing it only defines things. A package is made to be imported."""
    if name in seen or name not in files or files[name].name == "__init__.py":
        return True
    seen.add(name)
    tree = parse(files[name])
    if tree is None or any(map(_does_work, tree.body)):
        return False
    imported = imported_names(tree, name.rpartition(".")[0])
    return all(_is_inert(other, files, seen, parse) for other in imported)


def _does_work(node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        return False
    if isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test):
        return any(map(_does_work, node.orelse))
    if isinstance(node, ast.For | ast.While | ast.With):
        return True
    if isinstance(node, ast.Call):
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if not _HARMLESS_CALL.fullmatch(called):
            return True
    return any(map(_does_work, ast.iter_child_nodes(node)))
