"""Source code that takes the machine's speed and load out of a test.

`IDLE_CORE` opens a benchmark module. The others are a command's `prelude`.
"""

# A worker's clock stands still while other processes have its core. A busy machine would make a
# benchmark look like one that waits, and such a benchmark is neither pinned to a core nor relayed.
# `waited` holds the seconds that it is to have waited all the same.
IDLE_CORE = """
    import time
    waited = []
    timer = time.perf_counter = lambda: time.thread_time() + sum(waited)
"""

# Each pair takes one second of the budget, and nothing else takes any.
BUDGET_OF_PAIRS = """
import functools
from stepwatch.calibrate import trials
from stepwatch.comparing import run
from stepwatch.measure.sampling.samples import Sampling

def counted(*arguments, sample=Sampling.run):
    turns = sample(*arguments)
    pairs.append(turns)
    return turns

pairs, Sampling.run = [], counted
run.Budget = trials.Budget = functools.partial(run.Budget, clock=pairs.__len__)
"""

# For tests that are not about long runs: a first window has only its least number of calls, and
# a short pair no more turns than it needs, however slowly a busy machine has set it up.
SHORT_WINDOWS = """
from stepwatch.measure.sampling import policy
policy.WINDOW_SHARE = policy.MOST_SAMPLING_S = policy.SHARED_SHARE = policy.READY_SHARE = 0
"""
WHOLE_WINDOWS = ""

# `init` gives up its search for a model when importing torch takes long.
PATIENT_INIT = """
from stepwatch.init import dialogue
dialogue.TRYING_S *= 20
"""

# A comparison stops looking for causes after a minute.
PATIENT_EXPLAINING = """
from stepwatch.comparing import run
run.MOST_EXPLAINING_S *= 10
"""
