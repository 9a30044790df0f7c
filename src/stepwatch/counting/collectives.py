"""The collectives that real ranks run, whoever calls them: DDP's reducer, FSDP or compiled code."""

import contextlib
import functools
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from stepwatch.counting import traffic
from stepwatch.counting.tensors import by_name, name_of

# Every operator passes this key. A dispatch mode would make Dynamo run compiled code eagerly.
_KEY = torch._C.DispatchKey.BackendSelect
_CALLS_NOBODY = ("c10d::check_for_nan",)


class Collective(NamedTuple):
    name: str
    size_bytes: int
    stack: traceback.StackSummary


@contextlib.contextmanager
def recording_collectives() -> Iterator[list[Collective]]:
    seen: list[Collective] = []
    below = torch._C._dispatch_keyset_full_after(_KEY)

    def note(operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        size_bytes = traffic.collective_bytes(operator, by_name(operator, args, kwargs), None)
        name = name_of(operator).removeprefix("c10d::").strip("_")
        seen.append(Collective(name, size_bytes, traceback.extract_stack()))
        return operator.redispatch(keys & below, *args, **kwargs)

    with torch.library._scoped_library("c10d", "IMPL") as library:
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("c10d::") and name not in _CALLS_NOBODY:
                packet, _, overload = name.removeprefix("c10d::").partition(".")
                operator = getattr(getattr(torch.ops.c10d, packet), overload or "default")
                library.impl(
                    operator, functools.partial(note, operator), _KEY.name, with_keyset=True
                )
        yield seen
