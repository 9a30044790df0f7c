"""Waiting for several processes at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def side_by_side(work: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """Each item's answer. Unlike an executor's threads, these do not hold up Ctrl-C."""
    futures: list[Future[Answer]] = [Future() for _ in items]

    def answer(future: Future[Answer], item: Item) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    for arguments in zip(futures, items, strict=True):
        threading.Thread(target=answer, args=arguments, daemon=True).start()
    wait(futures)  # so that an error leaves no work behind
    return [future.result() for future in futures]
