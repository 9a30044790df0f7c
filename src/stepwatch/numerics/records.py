"""What a traced run is asked to do, and what it reports. As tuples, they pass for JSON."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

# "own" keeps the code's dtypes. "untouched" only counts steps, to see whether the code runs.
Arithmetic = Literal["float64", "own", "untouched"]
# Which random draws get generators of their own, and so leave the others where they were.
Apart = Literal["nothing", "weights", "weights and evaluation"]
Phase = Literal["initialisation", "data", "forward", "backward", "update"]
Span = tuple[str, int, int]  # the elements of one of base's tensors, from and to

FEWEST_STEPS = 3
EVERY_STEP = -1  # for `detailed_step`


class WeightOrigin(NamedTuple):
    """Where in base's weights one of head's tensors is."""

    spans: Sequence[Span]
    is_transposed: bool = False


class TracePlan(NamedTuple):
    arithmetic: Arithmetic
    steps: int
    seconds: float = 1e9  # it ends sooner after this long, once it has got as far as `loss`
    apart: Apart = "weights"
    salt: int = 0  # another gives other initial weights
    perturbs: bool = True  # constant parameters get noise, so that they hide no path
    jitter: float = 0.0  # a relative noise on all parameters, which stands for rounding
    is_frozen: bool = False  # every step begins from the first weights, and gives its samples
    compiles: bool = False
    threads: int = 0
    detailed_step: int = 0
    weights_file: str = ""
    saves: Sequence[str] = ()  # the tensors to write to that file
    loads: bool = False
    origins: dict[str, WeightOrigin] | None = None  # None leaves it to `load_state_dict`

    def is_done(self, steps: int, began: float, fewest: int) -> bool:
        """Whether a run that `began` at this monotonic time may end after so many steps."""
        is_due = steps >= max(fewest, FEWEST_STEPS) and time.monotonic() > began + self.seconds
        return is_due or steps >= self.steps


class Weight(NamedTuple):
    """A parameter or a persistent buffer, before the first step."""

    name: str
    shape: Sequence[int]
    owner: str  # its module's class
    is_parameter: bool
    is_constant: bool  # as the code made it, which also goes for the next two
    moments: Sequence[float]  # the sums of its powers, from 0 to 4
    first_values: Sequence[float]
    start: Sequence[float]  # the sketch and the norm of what it really began with
    first_use: int = 0


class LayerCall(NamedTuple):
    """All calls of one module in a step. Sums of squares depend on no layout or micro-batch."""

    path: str
    parent: str | None  # the module that called it
    kind: str
    file: str
    line: int  # of its `forward`
    inputs: Sequence[float]
    outputs: Sequence[float]
    sizes: Sequence[float] = ()  # the samples in its input on all ranks, and the tokens or 0


class StepDetail(NamedTuple):
    layers: Sequence[LayerCall]  # in the order in which they returned
    loss: float | None
    targets: float | None
    raw_gradients: Sequence[Sequence[float]]  # before any clipping


class TracedStep(NamedTuple):
    """A sketch is a few projections of a tensor. The first two lists follow the weights'."""

    gradients: Sequence[Sequence[float]]  # empty for a tensor that has none
    moved: Sequence[Sequence[float]]  # since the start
    outputs: Sequence[Sequence[float]]
    draws: int  # random numbers so far, but for the weights'
    samples: dict[str, Sequence[float]]  # some elements of the gradients, updates or outputs
    detail: StepDetail | None


class Trace(NamedTuple):
    weights: Sequence[Weight] = ()
    steps: Sequence[TracedStep] = ()
    coarsest: float = 0.0  # the spacing of the narrowest floats that it computed in
    finest: float = 0.0  # what constants that were rounded to float32 may leave in float64
    peak_bytes: int = 0
    error: str | None = None  # that ended it early
