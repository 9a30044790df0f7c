"""The folders in which code keeps things: its own for each side, but for downloads."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from stepwatch.workloads.compiling.tuning import share_tuning

COMPILE_CACHE = "compile-cache"  # the folder's name

_COMPILERS = ("TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "CUPY_CACHE_DIR")
# Unless these are set, one keeps its cache beside the source, and the other keeps none.
_COMPILERS_IF_SET = ("NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR")
_CACHE_VARIABLES = (
    *("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE"),
    *("HF_XET_CACHE", "HF_MODULES_CACHE", "TIKTOKEN_CACHE_DIR", "SCIKIT_LEARN_DATA", "NLTK_DATA"),
    *("PIP_CACHE_DIR", "UV_CACHE_DIR", "CCACHE_DIR", "CUDA_CACHE_PATH"),
)
_CACHE_NAME = re.compile(
    r"(?i)cache|huggingface|nltk|scikit|(^|[^a-z])(hf|hub|xet|pip|uv)($|[^a-z])"
)
_HUB_ENTRY = re.compile(r"(models|datasets|spaces)--.+|\.locks|version\.txt|CACHEDIR\.TAG")
# People point these at a disk that also holds their runs, so only the library's own parts count.
_PARTS_OF_HOMES = {
    "HF_HOME": ("hub", "xet", "datasets", "modules", "assets"),
    "TORCH_HOME": ("hub",),
    "KERAS_HOME": ("datasets", "models"),
}
_IN_CACHE = (
    "huggingface",
    "torch/hub",
    "torch/kernels",
    "whisper",
    "clip",
    "kagglehub",
    "pip",
    "uv",
)
_AT_HOME = (
    *("scikit_learn_data", "nltk_data", "tensorflow_datasets", ".keras", ".nv/ComputeCache"),
    *(".cache/ccache", ".ccache", ".cache/matplotlib", "Library/Caches/pip"),
)


def compile_caches(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Variables for a side's own caches, since torch finds a built extension by its name alone."""
    names = (*_COMPILERS, *(name for name in _COMPILERS_IF_SET if name in variables))
    own = {name: str(folder / name.lower()) for name in names}
    return own | {"TORCHINDUCTOR_CACHE_DIR": str(folder)}


def share_autotuning(base: Mapping[str, str], head: Mapping[str, str]) -> None:
    """Let the sides with these variables share tuning. Their graphs and kernels stay apart."""
    if all(folders := [side.get("TORCHINDUCTOR_CACHE_DIR", "") for side in (base, head)]):
        share_tuning(*map(Path, folders))


def remove_stale_locks(variables: Mapping[str, str]) -> None:
    """Delete the locks of builds that were killed, on which the next would wait for ever."""
    if folder := variables.get("TORCH_EXTENSIONS_DIR"):
        for lock in Path(folder).glob("*/lock"):
            lock.unlink(missing_ok=True)


def shared_caches() -> list[Path]:
    """The caches of downloads, and of compilers that know their input by its content."""
    return [*_needed_caches(), *(Path("~", name).expanduser().resolve() for name in _AT_HOME)]


def make_shared_caches() -> None:
    """Make the folders now. One made in a private view would be filled again by every command."""
    for folder in _needed_caches():
        with contextlib.suppress(OSError):  # nor could its library make it
            folder.mkdir(parents=True, exist_ok=True)


def _needed_caches() -> list[Path]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    homes = {name: parts for name, parts in _PARTS_OF_HOMES.items() if os.environ.get(name)}
    moved = (Path(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name))
    folders = [
        *(part for folder in moved for part in _cache_within(folder.expanduser())),
        *(Path(os.environ[name], part) for name, parts in homes.items() for part in parts),
        *(cache / name for name in _IN_CACHE),
        _tiktoken_cache(),
    ]
    return [folder.expanduser().resolve() for folder in folders]


def _cache_within(folder: Path) -> list[Path]:
    """A variable may name a disk that also holds the user's runs, which must stay guarded."""
    if _CACHE_NAME.search(folder.name):
        return [folder]
    entries = list(folder.glob("*"))
    of_the_hub = [entry for entry in entries if _HUB_ENTRY.fullmatch(entry.name)]
    return [folder] if entries == of_the_hub else list(filter(Path.is_dir, of_the_hub))


@contextlib.contextmanager
def temporary_root(work_dir: Path) -> Iterator[Path]:
    """A folder outside `work_dir`, since a socket's path must be short. The caller has the lock."""
    prefix = f"stepwatch-{hashlib.sha256(os.fsencode(work_dir)).hexdigest()[:8]}-"
    for left_by_a_kill in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def own_temporary_folder(folder: Path) -> dict[str, str]:
    """Empty the folder, and return the variables that make a side use it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    return {"TMPDIR": str(folder), "DATA_GYM_CACHE_DIR": str(_tiktoken_cache())}


def _tiktoken_cache() -> Path:
    return Path(os.environ.get("DATA_GYM_CACHE_DIR") or f"{tempfile.gettempdir()}/data-gym-cache")
