"""Synthetic tokens that a language model can learn. They are the same in every library."""

import random

_ALPHABET = 64
_TOPIC = 4


def learnable_rows(rows: int, length: int, vocab_size: int, seed: str) -> list[list[int]]:
    """Each row keeps to a few tokens of its own, and half the time cycles through them in order.

    On uniform random tokens the loss stays at ln(vocabulary) whatever breaks. Here it falls within
    a few steps, and only by using the context, so a fault in attention moves it.
    """
    draw = random.Random(seed).random  # the one method that Python keeps stable across versions
    alphabet = min(_ALPHABET, vocab_size)
    stride = vocab_size // alphabet
    batch = []
    for _ in range(rows):
        topic = [int(draw() * alphabet) * stride for _ in range(_TOPIC)]
        place, row = 0, []
        for _ in range(length):
            place = (place + 1) % _TOPIC if draw() < 0.5 else int(draw() * _TOPIC)
            row.append(topic[place])
        batch.append(row)
    return batch
