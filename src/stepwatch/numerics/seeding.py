"""Seeds for a script that sets none. One that sets its own overrides them."""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from stepwatch.backends.patches import for_good
from stepwatch.guard.import_hook import after_import

_UNUSUAL_SEED = 7919


class _Library(NamedTuple):
    set_seed: Callable[[Any, int], object]
    state_of: Callable[[Any], object]  # which changes if the script seeds it too


_LIBRARIES = {
    "random": _Library(lambda own, seed: own.seed(seed), lambda own: own.getstate()),
    "numpy.random": _Library(
        lambda own, seed: own.seed(seed), lambda own: own.get_state()[1].tobytes()
    ),
    "torch": _Library(lambda own, seed: own.manual_seed(seed), lambda own: own.initial_seed()),
}


def seed_libraries() -> None:
    """Seeds each library as it is imported. Each rank gets another seed, as it would by chance."""
    seed = _UNUSUAL_SEED + int(os.environ.get("RANK", 0))
    left: dict[str, tuple[Any, object]] = {}  # each module, and the state that we left it in

    def seed_library(name: str, module: Any) -> None:
        set_seed, state_of = _LIBRARIES[name]
        set_seed(module, seed)
        left[name] = module, state_of(module)

    def seed_spawned_rank(function: object, index: int, *_: object) -> None:
        """It learns its rank only after it has imported the script, which may have set a seed."""
        nonlocal seed
        seed += index
        for name, (module, state) in left.items():
            if _LIBRARIES[name].state_of(module) == state:
                seed_library(name, module)

    def seed_generators(module: Any) -> None:
        made = itertools.count()
        module.bit_generator.randbits = lambda bits: (seed << 32) + next(made)

    for name in _LIBRARIES:
        after_import(name, functools.partial(seed_library, name))
    after_import("numpy.random", seed_generators)  # for `default_rng()`
    after_import("mlx.core", lambda core: core.random.seed(seed))
    after_import(
        "torch.multiprocessing.spawn", lambda own: for_good.before(own, "_wrap", seed_spawned_rank)
    )
