"""Finding a torch model among imported modules, and a small training step that it can take.

Everything is guessed from common names. A guess counts only once its source has really run.
"""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator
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
_LONGEST_STEP_S = 1.0
_READS_WEIGHTS = re.compile(r"pretrained(\(|\s*(:\s*\w+\s*)?=\s*True)|\bload\w*\(|download")
_SQUARE = ".float().square().mean()"


@dataclass(frozen=True)
class _Built:
    imports: dict[str, str]  # the module of each name
    call: str
    model: Any


def guess_train_step(own_modules: list[str]) -> dict[str, str] | None:
    """The model's `name` and `call`, and the `imports` and `source` of a `TrainStep` for it."""
    classes = [
        member
        for name in own_modules
        for member in list(vars(sys.modules[name]).values())
        if inspect.isclass(member) and issubclass(member, torch.nn.Module)
        if member.__module__ == name and member.__name__ in vars(sys.modules[name])
    ]
    built = [model for kind in dict.fromkeys(classes) if (model := _build(kind))]

    def completeness(candidate: _Built) -> tuple[int, int]:
        parts = list(candidate.model.modules())
        return len({type(part) for part in parts} & set(classes)), len(parts)

    for candidate in sorted(built, key=completeness, reverse=True):
        name = type(candidate.model).__name__
        for settings, methods in _bodies(candidate.model):
            imports = _import_lines(candidate.imports, "torch." in methods)
            source = (
                f"class Train(TrainStep):\n    {settings}\n\n    def make_model(self):\n"
                f"        return {candidate.call}\n{methods}"
            )
            if _trains(f"{imports}\n{source}"):
                return {"name": name, "imports": imports, "source": source, "call": candidate.call}
    return None


def _import_lines(names: dict[str, str], with_torch: bool) -> str:
    lines = ["import torch"] * with_torch + ["from stepwatch import TrainStep", ""]
    for module in sorted(set(names.values())):
        found = sorted(name for name in names if names[name] == module)
        lines.append(f"from {module} import {', '.join(found)}")
    return "\n".join(lines)


def _build(kind: type) -> _Built | None:
    with contextlib.suppress(TypeError, OSError):
        if _READS_WEIGHTS.search(inspect.getsource(kind.__init__)):  # type: ignore[misc]
            return None
    for shrink in (True, False):
        with contextlib.suppress(Exception), _size_limit():
            names = {kind.__name__: kind}
            call = _call(kind, names, shrink)
            model = eval(call, dict(names))
            if any(parameter.requires_grad for parameter in model.parameters()):
                return _Built({name: each.__module__ for name, each in names.items()}, call, model)
    return None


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
    if parameter.name not in ("config", "cfg", "args", "params"):
        raise LookupError(parameter.name)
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
    return next(option for option in options if inspect.isclass(option))


@contextlib.contextmanager
def _size_limit() -> Iterator[None]:
    """Stops a full-size model before its weights are filled in."""
    count = 0

    def add(module: object, name: str, parameter: Any) -> None:
        nonlocal count
        count += parameter.numel()
        if count > _MOST_PARAMETERS:
            raise MemoryError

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
    no_tokens = "track_tokens_per_s = None  # these batches hold no tokens"
    for shape in _input_shapes(layers):
        batch = f"\n    def make_batch(self, index):\n        return torch.randn{shape}\n"
        for part in ("", "[0]"):
            yield no_tokens, batch + _loss(f"model(batch){part}{_SQUARE}")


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
            yield (64, layer.in_features)
            break
    yield from ((64, _WIDTH), (4, 64, _WIDTH))


def _trains(source: str) -> bool:
    namespace: dict[str, Any] = {"__name__": "starter"}
    try:
        exec(source, namespace)
        workload = namespace["Train"](backend="cpu")
        workload.setup()
        workload.sample(())
        if workload.sample(())["step_time"] > _LONGEST_STEP_S:
            return False
        loss: float = workload.sample({"loss"})["loss"]
    except Exception:
        return False
    return abs(loss) < float("inf")
