"""The bytes that an operator moves, in the device's memory and between ranks."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import torch

from stepwatch.counting.tensors import mutated_names, name_of, size_bytes, tensors_in

_NO_KERNEL = re.compile(
    r"prim::|profiler::|.*::(wait_tensor|_wrap_tensor_autograd)|aten::((new_)?empty|_unsafe_view"
    r"|unsafe_split|lift_fresh|_local_scalar_dense|sym_|is_|record_stream|_assert_tensor_metadata)"
)
_SHAPE_ONLY = re.compile(r"aten::(new_\w+|\w+_like)$")
_OVERWRITES = re.compile(r"aten::(_foreach_)?(copy|fill|zero|normal|uniform|bernoulli|random)_$")
_PICKS = re.compile(r"aten::(embedding|index|index_select|gather|take)$")
_PLACES = re.compile(r"aten::_?(index_(add|copy|put|put_impl)|scatter(_add|_reduce)?)_$")
_COLLECTIVE = re.compile(r"_?c10d\w*::\w*(gather|reduce|scatter|broadcast|all_?to_?all|send|recv)")


@functools.cache
def launches_kernel(operator: Any) -> bool:
    """Whether it gives the device work, which views and bare allocations do not."""
    schema = operator._schema
    views = operator.is_view or torch.Tag.inplace_view in operator.tags
    touches_tensors = any(
        "Tensor" in str(each.type) for each in [*schema.arguments, *schema.returns]
    )
    return touches_tensors and not views and not _NO_KERNEL.match(name_of(operator))


def reads_shape_only(operator: Any) -> bool:
    return bool(_SHAPE_ONLY.match(name_of(operator)))


def bytes_moved(operator: Any, named: Mapping[str, Any], result: Any) -> int:
    """The bytes to read each input once and write each output once, as with no cache."""
    name, mutated = name_of(operator), mutated_names(operator)
    sizes = {key: size_bytes(tensors_in(value)) for key, value in named.items()}
    written = sum(sizes.get(key, 0) for key in mutated) or size_bytes(tensors_in(result))
    first = next(iter(sizes), "")
    if reads_shape_only(operator) or _OVERWRITES.match(name) or name.startswith("aten::nll_loss"):
        sizes.pop("self", None)
    elif _PICKS.match(name):
        sizes[first] = written
    elif _PLACES.match(name):
        sizes[first] = written = max(size for key, size in sizes.items() if key != first)
    sizes.pop("out", None)
    return written + sum(sizes.values())


def collective_bytes(operator: Any, named: Mapping[str, Any], result: Any) -> int:
    """The whole size of what an all-gather puts together, or a reduce-scatter takes apart."""
    if not _COLLECTIVE.match(name_of(operator)):
        return 0
    return max(size_bytes(tensors_in(value)) for value in (*named.values(), result))
