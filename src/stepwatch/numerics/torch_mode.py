"""Makes every torch operator compute in float64, and draw the same numbers in any dtype."""

import collections
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from stepwatch.numerics.recording import NumericsRecording, seed_of

_WIDE = {
    torch.float32: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float16: torch.float64,
    torch.complex64: torch.complex128,
}
_NOT_DRAWS = ("attention", "dropout", "rnn", "lstm", "gru", "rrelu")  # though they are seeded
_FAMILIES = {"randn": "normal", "rand": "uniform"}


class _Operator(NamedTuple):
    name: str
    is_draw: bool
    keeps_storage: bool
    writes: int | str | None  # the argument that it changes


class ArithmeticMode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, recording: NumericsRecording, is_weight: Callable[[Any], bool]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.unused: dict[int, str] = {}  # each parameter's name by its id, until its first use
        self.keyed_draws: collections.Counter[object] = collections.Counter()
        self._recording = recording
        self._is_weight = is_weight
        self._widens = recording.plan.arithmetic == "float64"

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # autograd has not taken composite operators apart
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        operator = _describe(func)
        self._watch(operator, args)
        if operator.is_draw:
            return self._draw(func, operator, args, kwargs)
        if self._widens and not operator.keeps_storage and not _awaits_storage(operator, args):
            return _in_float64(func, operator, args, kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, torch.Tensor) and result.dtype in _WIDE:
            spacing = torch.finfo(result.dtype).eps
            self._recording.coarsest = max(self._recording.coarsest, spacing)
        return result

    def _watch(self, operator: _Operator, args: Any) -> None:
        recording = self._recording
        for argument in args if self.unused else ():
            for each in argument if isinstance(argument, list) else [argument]:
                if name := self.unused.pop(id(each), None):
                    recording.first_uses[name] = len(recording.first_uses)
        is_loss = "loss" in operator.name and "backward" not in operator.name and len(args) > 1
        if is_loss and recording.is_detailed and args[0].requires_grad:
            squares = float(args[1].cpu().double().square().sum())
            recording.targets = (recording.targets or 0) + squares

    def _draw(self, func: Any, operator: _Operator, args: Any, kwargs: Any) -> Any:
        """Draws in float64 and rounds, since torch draws other numbers for each dtype."""
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        device = torch.device(kwargs.get("device") or ("cpu" if first is None else first.device))
        if device.type not in ("cpu", "cuda") or "out" in kwargs:
            return func(*args, **kwargs)
        dtype = kwargs.get("dtype") or (torch.get_default_dtype() if first is None else first.dtype)
        wide_args = _converted(args, _WIDE.get)
        wide = {name: _converted(value, _WIDE.get) for name, value in kwargs.items()}
        if operator.name in _FAMILIES and dtype in _WIDE:
            wide["dtype"] = _WIDE[dtype]
        is_weight = self._is_weight(first if operator.writes == 0 else None)
        with self._generator_for(operator, args, is_weight, device):
            result = func(*wide_args, **wide)
        if not is_weight:
            self._recording.draws += result.numel()
        if first is not None and operator.writes == 0:
            return first if result is first else first.copy_(result)
        return result.to(dtype) if result.is_floating_point() and not self._widens else result

    @contextlib.contextmanager
    def _generator_for(
        self, operator: _Operator, args: Any, is_weight: bool, device: Any
    ) -> Iterator[None]:
        plan = self._recording.plan
        is_evaluation = plan.apart == "weights and evaluation" and not torch.is_grad_enabled()
        if plan.apart == "nothing" or not (is_weight or is_evaluation):
            yield
            return
        generator = torch.default_generator
        if device.type == "cuda":
            torch.cuda.init()  # type: ignore[no-untyped-call]
            index = torch.cuda.current_device() if device.index is None else device.index
            generator = torch.cuda.default_generators[index]
        size = getattr(args[0], "shape", args[0]) if args and is_weight else None
        name = operator.name.removesuffix("_like").rstrip("_")
        key = (_FAMILIES.get(name, name), tuple(size) if isinstance(size, list | tuple) else None)
        self.keyed_draws[key] += 1
        state = generator.get_state()
        salt = plan.salt if is_weight else 0
        generator.manual_seed(seed_of(generator.initial_seed(), salt, key, self.keyed_draws[key]))
        try:
            yield
        finally:
            generator.set_state(state)


def is_building_a_module() -> bool:
    frame: Any = sys._getframe(1)
    while frame := frame.f_back:
        code = frame.f_code
        if code.co_filename == torch.nn.init.__file__:
            return True
        is_building = code.co_name in ("__init__", "apply") and code.co_argcount
        if is_building and isinstance(frame.f_locals.get(code.co_varnames[0]), torch.nn.Module):
            return True
    return False


@functools.cache
def _describe(func: Any) -> _Operator:
    name = func._schema.name.rpartition(":")[2]
    is_seeded = torch.Tag.nondeterministic_seeded in func.tags
    written = (
        argument.name if argument.kwarg_only else place
        for place, argument in enumerate(func._schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    )
    return _Operator(
        name,
        is_seeded and not any(word in name for word in _NOT_DRAWS),
        func.is_view or torch.Tag.inplace_view in func.tags,
        next(written, None),
    )


def _awaits_storage(operator: _Operator, args: Any) -> bool:
    """Whether it makes the empty tensor whose dtype will say what loaded or copied bytes mean."""
    if operator.name == "new_empty":
        return not args[1]
    return operator.name == "empty" and list(args[0]) in ([], [0])


def _in_float64(func: Any, operator: _Operator, args: Any, kwargs: Any) -> Any:
    """Widens the inputs, such as NumPy's, unless the operator writes to a narrow tensor."""
    place = operator.writes
    written = kwargs.get(place) if isinstance(place, str) else None
    if isinstance(place, int) and place < len(args):
        written = args[place]
    if isinstance(written, list):
        written = next(iter(written), None)
    convert: Callable[[Any], Any] = _WIDE.get
    if isinstance(written, torch.Tensor) and written.dtype in _WIDE:
        convert = {_WIDE[written.dtype]: written.dtype}.get
    options = {name: _converted(value, convert) for name, value in kwargs.items()}
    return func(*_converted(args, convert), **options)


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtype) if (dtype := convert(value.dtype)) else value
    if isinstance(value, list | tuple):
        return [_converted(member, convert) for member in value]
    return convert(value) or value if isinstance(value, torch.dtype) else value
