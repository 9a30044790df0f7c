"""Seeds for a script that sets none. One that sets its own overrides them."""

import itertools
import os
import random
import sys
from typing import Any

from stepwatch.backends.patches import for_good
from stepwatch.guard.import_hook import after_import

_UNUSUAL_SEED = 7919


def seed_libraries() -> None:
    """Seeds each library as it is imported. Each rank gets another seed, as it would by chance."""
    seed = _UNUSUAL_SEED + int(os.environ.get("RANK", 0))

    def seed_spawned_rank(function: object, index: int, *_: object) -> None:
        """It learns its rank only after it has imported the script, which may have set a seed."""
        if index and sys.modules["torch"].initial_seed() == seed:
            sys.modules["torch"].manual_seed(seed + index)

    def seed_numpy(module: Any) -> None:
        module.seed(seed)
        entropy = itertools.count(seed << 32)
        module.bit_generator.randbits = lambda bits: next(entropy)  # for `default_rng()`

    random.seed(seed)
    after_import("numpy.random", seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(seed))
    after_import("mlx.core", lambda core: core.random.seed(seed))
    after_import(
        "torch.multiprocessing.spawn", lambda own: for_good.before(own, "_wrap", seed_spawned_rank)
    )
