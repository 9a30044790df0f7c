"""Finding a torch model among imported modules, and a small training step that it can take.

Everything is guessed from common names. A guess counts only once its source has really run.
"""

import contextlib
import inspect
import math
import re
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

_WIDTH = 128
_SIZES = {
    r"(n|num)_?(hidden_)?(layers?|blocks?)|depth": 2,
    r"(n|num)_?(attention_|key_value_|kv_)?heads?|heads": 4,
    r"n_embe?d|d_model|dim|(embed|emb|embedding|hidden|model)_(dim|size)|width": _WIDTH,
    r"(in|out|input|output)_(features|dim|size)": _WIDTH,
    r"intermediate_size|d_ff|(ff|ffn|mlp)_dim": 4 * _WIDTH,
    r"vocab_size|n_vocab|num_tokens": 512,
    r"block_size|(max_)?seq(uence)?_len(gth)?|n_ctx|context_length|max_position_embeddings": 64,
    r"(n|num)_classes": 10,
}
_MOST_PARAMETERS = 30_000_000
_LONGEST_STEP_S, _TRAINING_S = 1.0, 2.0
_READS_WEIGHTS = re.compile(r"pretrained(\(|\s*(:\s*\w+\s*)?=\s*True)|\bload\w*\(|download")
_SQUARE = ".float().square().mean()"


@dataclass(frozen=True)
class _Built:
    imports: dict[str, str]  # the module of each name
    call: str
    model: Any


class _Unsuitable(Exception):
    """Why a model will not do, however it is called."""


def guess_train_step(
    own_modules: list[str], used: list[str], rejected: dict[str, str], begin: Callable[[str], None]
) -> dict[str, str] | None:
    """The model's `name` and `call`, and the `imports` and `source` of a `TrainStep` for it.

    Where the training script has `used` some of the models, it is one of those or of their parts.
    `rejected` gets the reason for each model that was tried before that one.
    """
    classes = {
        member: None
        for name in own_modules
        for member in list(getattr(sys.modules[name], "__dict__", {}).values())
        if isinstance(member, type) and issubclass(member, torch.nn.Module)
        if member.__module__ == name and member.__name__ in vars(sys.modules[name])
    }
    parts = _parts_of(list(classes))
    named = [kind for kind in classes if _is_used(kind, used)]
    wanted = {part for kind in named or classes for part in parts[kind]}
    # Building them all to see which is the most complete would take minutes.
    for kind in sorted(filter(wanted.__contains__, classes), key=lambda kind: -len(parts[kind])):
        name = f"{kind.__module__}.{kind.__name__}"
        begin(f"trying {name}")
        try:
            is_sure = named or len(parts[kind]) == len(classes)
            return _train_step(_build(kind)) | ({} if is_sure else {"one_of_many": name})
        except _Unsuitable as reason:
            rejected[name] = str(reason)
    return None


def _is_used(kind: type, used: list[str]) -> bool:
    """`used` begins with the script's own module. A package may export a class."""
    places = (name.rpartition(".") for name in used)
    members = (getattr(sys.modules.get(home), "__dict__", {}).get(name) for home, _, name in places)
    return kind.__module__ in used[:1] or any(member is kind for member in members)


def _parts_of(classes: list[type]) -> dict[type, set[type]]:
    """Each with itself, and the others that it is made of."""
    known = set(classes)

    def named_by(kind: type) -> set[type]:
        code = getattr(inspect.unwrap(vars(kind).get("__init__", len)), "__code__", None)
        nearby = vars(sys.modules[kind.__module__])
        members = (nearby.get(name) for name in _names_in(code))
        return {m for m in (*members, *kind.__bases__) if isinstance(m, type) and m in known}

    direct = {kind: named_by(kind) for kind in classes}

    def parts(kind: type) -> set[type]:
        found, waiting = {kind}, [kind]
        while waiting:
            new = direct[waiting.pop()] - found
            found |= new
            waiting += new
        return found

    return {kind: parts(kind) for kind in classes}


def _names_in(code: object) -> Iterator[str]:
    if isinstance(code, types.CodeType):
        yield from code.co_names
        for inner in code.co_consts:  # comprehensions
            yield from _names_in(inner)


def _train_step(candidate: _Built) -> dict[str, str]:
    errors = []
    for settings, methods in _bodies(candidate.model):
        imports = _import_lines(candidate.imports, "torch." in methods)
        source = (
            f"class Train(TrainStep):\n    {settings}\n\n    def make_model(self):\n"
            f"        return {candidate.call}\n{methods}"
        )
        try:
            _train(f"{imports}\n{source}")
        except _Unsuitable:
            raise
        except Exception as error:
            errors.append(_in_brief(error))
        else:
            name = type(candidate.model).__name__
            return {"name": name, "imports": imports, "source": source, "call": candidate.call}
    raise _Unsuitable(f"it trains on none of the guessed inputs; the first gave {errors[0]}")


def _in_brief(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")[:160]


def _import_lines(names: dict[str, str], with_torch: bool) -> str:
    lines = ["import torch"] if with_torch else []
    lines += ["from stepwatch import TrainStep", ""]
    for module in sorted(set(names.values())):
        found = sorted(name for name in names if names[name] == module)
        lines.append(f"from {module} import {', '.join(found)}")
    return "\n".join(lines)


def _build(kind: type) -> _Built:
    with contextlib.suppress(TypeError, OSError):
        if _READS_WEIGHTS.search(inspect.getsource(kind.__init__)):  # type: ignore[misc]
            raise _Unsuitable("it may load or download weights")
    errors = []
    for shrink in (True, False):
        try:
            with _size_limit():
                names = {kind.__name__: kind}
                call = _call(kind, names, shrink)
                model = eval(call, dict(names))
        except _Unsuitable:
            raise
        except Exception as error:
            errors.append(_in_brief(error))
            continue
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise _Unsuitable("it has no parameters to train")
        return _Built({name: each.__module__ for name, each in names.items()}, call, model)
    raise _Unsuitable(f"building it with guessed sizes gave {errors[0]}")


def _call(kind: type, names: dict[str, type], shrink: bool) -> str:
    """A call of `kind`, as source. The classes that it mentions are added to `names`."""
    arguments = []
    for name, parameter in inspect.signature(kind).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        required = parameter.default is parameter.empty
        size = next((n for pattern, n in _SIZES.items() if re.fullmatch(pattern, name)), None)
        if size and (required or (shrink and isinstance(parameter.default, int))):
            arguments.append(f"{name}={size}")
        elif required:
            settings = _settings_class(kind, parameter)
            names[settings.__name__] = settings
            arguments.append(f"{name}={_call(settings, names, shrink)}")
    return f"{kind.__name__}({', '.join(arguments)})"


def _settings_class(kind: type, parameter: inspect.Parameter) -> type:
    no_guess = _Unsuitable(f"there is no guess for the argument `{parameter.name}`")
    if parameter.name not in ("config", "cfg", "args", "params"):
        raise no_guess
    nearby = {
        name: member
        for name, member in vars(sys.modules[kind.__module__]).items()
        if inspect.isclass(member) and name.endswith(("Config", "Args"))
    }
    options = (
        nearby.get(getattr(parameter.annotation, "__name__", str(parameter.annotation))),
        getattr(kind, "config_class", None),
        nearby.get(f"{kind.__name__}Config"),
        *nearby.values(),
    )
    if found := next((option for option in options if inspect.isclass(option)), None):
        return found
    raise no_guess


@contextlib.contextmanager
def _size_limit() -> Iterator[None]:
    """Stops a full-size model before its weights are filled in."""
    count = 0

    def add(module: object, name: str, parameter: Any) -> None:
        nonlocal count
        count += parameter.numel()
        if count > _MOST_PARAMETERS:
            raise _Unsuitable(f"it has over {_MOST_PARAMETERS:,} parameters")

    with torch.nn.modules.module.register_module_parameter_registration_hook(add):
        yield


def _bodies(model: Any) -> Iterator[tuple[str, str]]:
    """A setting and the other methods, for each way in which the model might be called."""
    layers = list(model.modules())
    if table := next((each for each in layers if isinstance(each, torch.nn.Embedding)), None):
        tokens = f"vocab_size = {table.num_embeddings}  # a batch is synthetic (inputs, targets)"
        yield tokens, ""
        for part in ("", "[1]", "[0]", ".loss"):
            yield tokens, _loss(f"model(*batch){part}")
        for part in ("", "[0]"):
            yield tokens, _loss(f"model(batch[0]){part}{_SQUARE}")
    for shape in _input_shapes(layers):
        samples = f'throughput_unit, batch_size = "samples", {shape[0]}'
        sizes = ", ".join(["self.batch_size", *map(str, shape[1:])])
        batch = f"\n    def make_batch(self, index):\n        return torch.randn({sizes})\n"
        for part in ("", "[0]"):
            yield samples, batch + _loss(f"model(batch){part}{_SQUARE}")


def _loss(expression: str) -> str:
    remark = "  # put your real loss here" * expression.endswith(_SQUARE)
    return f"\n    def loss(self, model, batch):\n        return {expression}{remark}\n"


def _input_shapes(layers: list[Any]) -> Iterator[tuple[int, ...]]:
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            yield from ((4, layer.in_channels, side, side) for side in (32, 28, 224))
            break
        if isinstance(layer, torch.nn.Conv1d):
            yield (4, layer.in_channels, 256)
            break
        if isinstance(layer, torch.nn.Linear):
            yield from ((64, layer.in_features), (64, 1, 1, layer.in_features))  # or as an image
            break
    yield from ((64, _WIDTH), (4, 64, _WIDTH))


def _train(source: str) -> None:
    namespace: dict[str, Any] = {"__name__": "starter"}
    exec(source, namespace)
    workload = namespace["Train"](backend="cpu")
    workload.setup()
    workload.sample(())
    if (step_s := workload.sample(())["step_time"]) > _LONGEST_STEP_S:
        raise _Unsuitable(f"a step takes {step_s:.1f} s even with small sizes")
    workload.loss_steps = min(workload.loss_steps, math.ceil(_TRAINING_S / step_s))
    if not math.isfinite(loss := workload.sample({"loss"})["loss"]):
        raise FloatingPointError(f"the loss is {loss}")
