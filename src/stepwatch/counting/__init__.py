"""Counts the work that torch code asks of a device, on real tensors or on fake ones.

This is the only way in. It imports torch, so import it inside the function that needs it.
"""

from stepwatch.counting.collectives import Collective, recording_collectives
from stepwatch.counting.counter import WorkCounter, counting_real_work
from stepwatch.counting.records import Count, Work
from stepwatch.counting.simulator import Simulator

__all__ = [
    "Collective",
    "Count",
    "Simulator",
    "Work",
    "WorkCounter",
    "counting_real_work",
    "recording_collectives",
]
