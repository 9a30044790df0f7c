"""Tensor bytes on the CPU, from the allocator's events."""

import threading

import torch

from stepwatch.backends.allocations import TensorBytes

MIB = 2**20


def peak_of(*stretches):
    tensors = TensorBytes(torch)
    for run in stretches:
        tensors.start()
        run()
        tensors.stop()
    return tensors.peak


def test_what_one_stretch_keeps_counts_in_the_next():
    kept = []

    def keep():
        kept.append(torch.empty(MIB, dtype=torch.uint8))

    assert peak_of(keep, keep, kept.clear, keep) == 2 * MIB


def test_what_another_thread_frees_does_not_pile_up():
    def hand_over():
        for _ in range(50):
            snapshot = [torch.empty(40 * MIB, dtype=torch.uint8)]
            (writer := threading.Thread(target=snapshot.clear)).start()
            writer.join()

    assert 40 * MIB <= peak_of(hand_over) <= 120 * MIB
