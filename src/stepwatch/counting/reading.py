"""Answers the code that reads a fake tensor's value."""

import collections
import contextlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from stepwatch.counting import stand_ins, values
from stepwatch.counting.syncs import reads_values
from stepwatch.counting.tensors import by_name, holds_wrappers, mutated_names, name_of, tensors_in
from stepwatch.counting.traffic import reads_shape_only
from stepwatch.errors import UserError

aten = torch.ops.aten
_TORCH_AND_OURS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_FAKE = torch._C._TorchDispatchModeKey.FAKE
_UNSCALE = "aten::_amp_foreach_non_finite_check_and_unscale_"


class ValueMode(TorchDispatchMode):
    """Follows and answers values, between the counter and the fake tensors."""

    supports_higher_order_operators = True

    def __init__(self, fake_mode: FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.assumed: dict[str, dict[str, None]] = collections.defaultdict(dict)  # and the lines
        self._fake_mode = fake_mode
        self._draws: collections.Counter[object] = collections.Counter()

    def read(self, tensor: torch.Tensor, stand_in: bool = True) -> torch.Tensor:
        """A real tensor with this one's value."""
        content = values.content_of(tensor)
        if content is None and not (stand_in and tensor.is_floating_point()):
            raise UserError(
                f"{users_line()} needs the value of a {str(tensor.dtype).removeprefix('torch.')} "
                "tensor that depends on the weights or is too large to compute, so a simulated "
                "step does not have it. Use an operator such as torch.where there, or turn that "
                "code off in make_model."
            )
        for assumption in content.assumptions if content else [stand_ins.ONE]:
            self.assumed[assumption][users_line()] = None
        with without_modes():
            if content is None:
                return torch.ones((), dtype=tensor.dtype).expand(tensor.shape)
            return values.compute(tensor, content)

    def make_fake(self, real: torch.Tensor, assumptions: frozenset[str] = frozenset()) -> Any:
        with without_modes():
            with self._fake_mode:
                fake = torch.empty_like(real.detach(), device="cpu")
            values.copy_value(real.detach(), fake, assumptions)
        return fake

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if holds_wrappers(types):
            return NotImplemented
        if isinstance(func, torch._ops.HigherOrderOperator) or func.namespace == "prim":
            return func(*args, **kwargs)
        if torch._C._get_dispatch_mode(_FAKE) is None:  # torch's own bookkeeping, done for real
            return func(*args, **kwargs)
        if func is aten.lift_fresh.default and type(args[0]) is torch.Tensor and args[0].is_cpu:
            return self.make_fake(args[0])
        named = by_name(func, args, kwargs)
        if reads_values(func, named):
            return self._answer(func, args, kwargs)
        result = _run_fake(func, args, kwargs, named)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self._follow(func, (args, kwargs), named, tensors_in(result))
        return result

    def _follow(self, operator: Any, call: Any, named: Mapping[str, Any], outputs: Any) -> None:
        name = name_of(operator)
        mutated = tensors_in([named.get(key) for key in mutated_names(operator)])
        if name == _UNSCALE:  # `found_inf` stays 0, or the scaler would skip the update
            self.assumed[stand_ins.FINITE]["the loss scaler"] = None
            return
        if operator.namespace != "aten":  # another rank's data, or a kernel for a GPU
            for tensor in [*outputs, *mutated]:
                values.forget(tensor)
            return
        function, seed = operator, 0
        if torch.Tag.nondeterministic_seeded in operator.tags:
            # By kind, so that an edit which draws other numbers elsewhere changes nothing here.
            kind = (name, *(tuple(tensor.shape) for tensor in outputs))
            seed = self._draws[kind] = self._draws[kind] + 1
        if "empty" in name:
            function, call = torch.zeros, ([()], {})
        elif reads_shape_only(operator):
            with without_modes():
                blank = torch.zeros((), dtype=call[0][0].dtype).expand(call[0][0].shape)
            call = ((blank, *call[0][1:]), call[1])
        if not values.defer(function, call, outputs, mutated, seed=seed) and not mutated:
            stand_ins.assume(name, named, outputs)

    def _answer(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if operator is aten._local_scalar_dense.default:
            real = self.read(args[0])
            with without_modes():
                return real.item()
        if operator is aten.masked_select.default:
            source, mask = torch.broadcast_tensors(*args)  # type: ignore[no-untyped-call]
            return self._answer(aten.index.Tensor, (source, [mask]), {})
        if operator is aten.index.Tensor:
            args = (args[0], [place for index in args[1] for place in self._positions(index)])
            return self.__torch_dispatch__(operator, (), args)
        contents = filter(None, map(values.content_of, tensors_in([args, list(kwargs.values())])))
        assumptions = frozenset[str]().union(*(content.assumptions for content in contents))
        args, kwargs = tree_map_only(torch.Tensor, lambda t: self.read(t, False), (args, kwargs))
        with without_modes():
            result = operator(*args, **kwargs)
        return tree_map_only(torch.Tensor, lambda t: self.make_fake(t, assumptions), result)

    def _positions(self, index: torch.Tensor | None) -> Any:
        if index is None or index.dtype is not torch.bool:
            return [index]
        return self._answer(aten.nonzero.default, (index,), {}).unbind(1)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
    ):
        yield


def users_line() -> str:
    """The innermost line that is neither torch's, ours nor Python's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        name = frame.f_code.co_filename
        standard = name.startswith((_STANDARD_LIBRARY, "<")) and "-packages" not in name
        if not standard and not name.startswith(_TORCH_AND_OURS):
            return f"{Path(name).name}:{frame.f_lineno}"
        frame = frame.f_back
    return "torch"


def _run_fake(operator: Any, args: Any, kwargs: Any, named: Mapping[str, Any]) -> Any:
    if name_of(operator) == "aten::_grouped_mm":
        return _grouped_mm(**named)
    try:
        return operator(*args, **kwargs)
    except UnsupportedOperatorException:
        if operator.namespace != "c10d":
            raise
    # An older torch has no fake collectives. The fake group does nothing to real tensors either.
    with without_modes():
        result = operator(*tree_map_only(torch.Tensor, lambda _: torch.empty(0), args), **kwargs)
    return (args[0], result[1]) if isinstance(result, tuple) else result


def _grouped_mm(self: Any, mat2: Any, **options: Any) -> Any:
    """Runs it in any float, as its real kernels can. Its fake one takes bfloat16 alone."""
    result = aten._grouped_mm.default(self.bfloat16(), mat2.bfloat16(), **options)
    return result.to(options.get("out_dtype") or self.dtype)
