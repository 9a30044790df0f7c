"""Seeds for a script that sets none. One that sets its own overrides them."""

import itertools
import os
import random
from typing import Any

from stepwatch.guard.import_hook import after_import


def seed_libraries() -> None:
    """Seeds each library as it is imported. Each rank gets another seed, as it would by chance."""
    seed = 1 + int(os.environ.get("RANK", 0))

    def seed_numpy(module: Any) -> None:
        module.seed(seed)
        entropy = itertools.count(seed << 32)
        module.bit_generator.randbits = lambda bits: next(entropy)  # for `default_rng()`

    random.seed(seed)
    after_import("numpy.random", seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(seed))
    after_import("mlx.core", lambda core: core.random.seed(seed))
