"""The few operations on a model's inputs and outputs that torch and MLX spell differently.

Each takes the library from its argument, so this module imports neither.
"""

import dataclasses
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

_MASKED = -1e9  # logits at or below this, −inf included, stand for "never"
_OBJECT_DEPTH = 2
_CACHE = re.compile(r"cache|key_value|kv_")


def is_array(value: object) -> bool:
    mlx = sys.modules.get("mlx.core")
    return _is_torch(value) or bool(mlx and isinstance(value, mlx.array))


def is_floating(array: Any) -> bool:
    return "float" in str(array.dtype)


def dtype_of(array: Any) -> str:
    return str(array.dtype).rpartition(".")[2]


def leaves(value: Any) -> Iterator[Any]:
    """What lies in nested tuples, lists, mappings and dataclasses. A mapping goes by its keys."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = [getattr(value, name) for name in sorted(f.name for f in dataclasses.fields(value))]
    if isinstance(value, list | tuple):
        for member in value:
            yield from leaves(member)
    else:
        yield value


def arrays_in(output: Any, make: Callable[[list[float]], Any]) -> list[Any]:
    """The arrays in a model's output, and then its plain numbers as one more from `make`."""
    found, plain = [], []
    for leaf in leaves(output):
        if is_array(leaf):
            found.append(leaf)
        elif isinstance(leaf, numbers.Real):
            plain.append(float(leaf))
        elif hasattr(leaf, "ravel") and leaf.dtype.kind in "biuf":  # numpy's
            found.append(make(leaf.ravel().tolist()))
        else:
            found += _arrays_kept_by(leaf, _OBJECT_DEPTH)
    return [*found, make(plain)]


def _arrays_kept_by(value: object, depth: int) -> Iterator[Any]:
    """Those of an object such as a distribution. A model and its KV cache are no outputs."""
    if callable(value) or "Cache" in type(value).__name__ or not depth:
        return
    kept = _parameters_of(value) or getattr(value, "__dict__", {})
    found: dict[bool, list[Any]] = {True: [], False: []}
    for name in sorted(name for name in map(str, kept) if not _CACHE.search(name)):
        for leaf in leaves(kept.get(name)):
            own = [leaf] if is_array(leaf) else _arrays_kept_by(leaf, depth - 1)
            found[name.startswith("_")] += own
    yield from found[False] or found[True]  # beside public ones, private ones are mostly derived


def _parameters_of(distribution: Any) -> dict[str, Any]:
    """Those of one of torch's, which gives each of them whichever it was made from."""
    try:
        names = {*distribution.arg_constraints}
    except (AttributeError, NotImplementedError):
        return {}
    names -= {"logits"} if "probs" in names else set()  # they are clamped if made from those
    return {name: getattr(distribution, name, None) for name in names}


def cast(array: Any, dtype: str) -> Any:
    kind = getattr(library_of(array), dtype)
    return array.to(kind) if _is_torch(array) else array.astype(kind)


def cast_floats(value: Any, dtype: str) -> Any:
    """The same containers, with each floating-point array in `dtype`. A mapping becomes a dict."""
    if isinstance(value, Mapping):
        return {key: cast_floats(member, dtype) for key, member in value.items()}
    if isinstance(value, list | tuple):
        members = [cast_floats(member, dtype) for member in value]
        return type(value)(*members) if hasattr(value, "_fields") else type(value)(members)
    return cast(value, dtype) if is_array(value) and is_floating(value) else value


def flat_floats(array: Any) -> Any:
    """The array as one float32 axis. A complex number counts as two."""
    array = array.detach() if _is_torch(array) else array
    if "complex" in str(array.dtype):
        array = library_of(array).stack([array.real, array.imag])
    return cast(array.reshape(-1), "float32")


def like(values: Sequence[float], array: Any) -> Any:
    """`values` in float32, in the library and on the device of `array`."""
    library = library_of(array)
    if _is_torch(array):
        return library.tensor(values, dtype=library.float32, device=array.device)
    return library.array(list(values), dtype=library.float32)


def without_mask(flat: Any) -> tuple[Any, Any]:
    """The values with 0 in place of those that are masked out, and 1 for each of those."""
    mask = flat <= _MASKED
    return library_of(flat).where(mask, 0.0, flat), cast(mask, "float32")


def norm(flat: Any) -> float:
    if not flat.shape[0]:
        return 0.0
    largest = float(abs(flat).max().item())
    if largest == 0 or not math.isfinite(largest):
        return largest
    scaled = flat / largest  # or the squares could leave float32's range
    return largest * math.sqrt((scaled * scaled).sum().item())


def update_parameters(model: Any, change: Callable[[Any], Any | None]) -> None:
    """Give each parameter the value that `change` returns for it, unless that is None."""
    if not isinstance(parameters := model.parameters(), dict):
        for parameter in parameters:
            if (new := change(parameter.data)) is not None:
                parameter.data.copy_(new)
        return
    import mlx.utils

    trees: Any = mlx.utils
    model.update(trees.tree_map(lambda p: p if (new := change(p)) is None else new, parameters))


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def library_of(array: Any) -> Any:
    return sys.modules["torch" if _is_torch(array) else "mlx.core"]
