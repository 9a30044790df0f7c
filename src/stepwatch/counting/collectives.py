"""The collectives that real ranks run, whoever calls them: DDP's reducer, FSDP or compiled code."""

import contextlib
import functools
import time
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from stepwatch.counting import traffic
from stepwatch.counting.tensors import by_name, name_of

# Every operator passes this key. A dispatch mode would make Dynamo run compiled code eagerly.
_KEY = torch._C.DispatchKey.BackendSelect
_LOCAL = ("c10d::check_for_nan",)
_POINT_TO_POINT = ("send", "recv", "recv_any_source")  # waiting for one alone could last for ever
_RELEASE_S = 0.003  # for gloo's thread, once it has finished


class Collective(NamedTuple):
    name: str
    size_bytes: int
    stack: traceback.StackSummary


@contextlib.contextmanager
def recording_collectives(one_by_one: bool = False) -> Iterator[list[Collective]]:
    """Lists them. `one_by_one` waits for each, so that this thread is the one to free tensors."""
    seen: list[Collective] = []
    below = torch._C._dispatch_keyset_full_after(_KEY)

    def note(operator: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        size_bytes = traffic.collective_bytes(operator, by_name(operator, args, kwargs), None)
        name = name_of(operator).removeprefix("c10d::").strip("_")
        seen.append(Collective(name, size_bytes, traceback.extract_stack()))
        result = operator.redispatch(keys & below, *args, **kwargs)
        work = result[-1] if isinstance(result, tuple) else result
        if one_by_one and work is not None and name not in _POINT_TO_POINT:
            torch.distributed.Work.unbox(work).wait()
            time.sleep(_RELEASE_S)
        return result

    with torch.library._scoped_library("c10d", "IMPL") as library:
        for name in torch._C._dispatch_get_all_op_names():
            if name.startswith("c10d::") and name not in _LOCAL:
                packet, _, overload = name.removeprefix("c10d::").partition(".")
                operator = getattr(getattr(torch.ops.c10d, packet), overload or "default")
                library.impl(
                    operator, functools.partial(note, operator), _KEY.name, with_keyset=True
                )
        yield seen
