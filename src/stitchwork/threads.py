"""Spreading independent pieces of work over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 4  # more would queue for the interpreter, so each of these gets several cores instead


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`map`, on the cores that torch may use. Autocast, `no_grad` and the like do not reach into `function`."""
    cores = torch.get_num_threads()
    if cores == 1 or len(items) < 2:
        return [function(item) for item in items]
    return list(_pool(cores, os.getpid()).map(function, items))


@cache
def _pool(cores: int, process: int) -> ThreadPoolExecutor:
    """Kept, since oneDNN prepares its kernels for each thread. A forked process has no use for its parent's."""
    threads = min(cores, MOST_THREADS)
    pool, all_started = ThreadPoolExecutor(threads), Barrier(threads)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call applies the process's setting, so it must come first
        torch.set_num_threads(cores // threads)
        all_started.wait()

    list(pool.map(take_share, range(threads)))
    torch.set_num_threads(cores)  # for the threads that others start later
    return pool
