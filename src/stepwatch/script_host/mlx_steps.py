"""An MLX script's steps and losses."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from stepwatch.backends import arrays
from stepwatch.backends.patches import for_good
from stepwatch.script_host.stepper import Stepper

# For each compiled function that is running: the optimizers that it was seen to update.
_compiling: list[dict[int, Any]] = []


def hook_optimizers(module: Any, stepper: Stepper) -> None:
    apply = module.Optimizer.apply_gradients

    @functools.wraps(apply)
    def apply_and_end_step(optimizer: Any, *arguments: Any, **options: Any) -> Any:
        updated = apply(optimizer, *arguments, **options)
        if _compiling:
            _compiling[-1][id(optimizer)] = optimizer
        else:
            finish = functools.partial(_evaluate, updated, optimizer.state)
            stepper.optimizer_stepped(id(optimizer), lambda: _arrays(updated), finish)
        return updated

    for_good.before(module.Optimizer, "__init__", lambda *_: stepper.optimizer_made())
    module.Optimizer.apply_gradients = apply_and_end_step


def hook_transforms(core: Any, stepper: Stepper) -> None:
    compile_function, value_and_grad = core.compile, core.value_and_grad

    def note_loss(result: Any) -> None:
        while isinstance(result, tuple | list) and result:
            result = result[0]
        if isinstance(result, core.array) and result.size == 1 and not _compiling:
            stepper.loss_found(result)

    def noting_value_and_grad(*arguments: Any, **options: Any) -> Callable[..., Any]:
        differentiated = value_and_grad(*arguments, **options)

        def call(*arguments: Any, **options: Any) -> Any:
            result = differentiated(*arguments, **options)
            note_loss(result)
            return result

        return call

    def noting_compile(fun: Any, *arguments: Any, **options: Any) -> Callable[..., Any]:
        """A compiled step runs its Python once, so each later call stands for the same updates."""
        compiled = compile_function(fun, *arguments, **options)
        updates: dict[int, Any] = {}

        @functools.wraps(fun)
        def call(*arguments: Any, **options: Any) -> Any:
            _compiling.append(updates)
            try:
                result = compiled(*arguments, **options)
            finally:
                _compiling.pop()
            if updates and _compiling:
                _compiling[-1].update(updates)
            elif updates:
                note_loss(result)
                states = [optimizer.state for optimizer in updates.values()]
                finish = functools.partial(_evaluate, result, states)
                stepper.optimizer_stepped(id(compiled), lambda: _arrays(states), finish)
            return result

        return call

    core.compile, core.value_and_grad = noting_compile, noting_value_and_grad


def _arrays(tree: Any) -> Iterable[Any]:
    return filter(arrays.is_array, arrays.leaves(tree))


def _evaluate(*trees: Any) -> None:
    sys.modules["mlx.core"].eval(*trees)
