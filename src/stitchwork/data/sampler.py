"""Planning whole optimiser steps, and handing each rank its part of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch.utils.data import Sampler


@dataclass(frozen=True)
class Part:
    """What one rank computes in one forward pass. It may be empty."""

    step_rows: np.ndarray  # the rows of the whole step, over all ranks and accumulation
    start: int
    stop: int
    epoch: int
    first_draw: int  # the position of the step's first row in its epoch
    visits: np.ndarray | None = None  # about how often each of the step's rows has been drawn before in the run


class StepSampler(Sampler[Part]):
    """Cuts an epoch into near-equal steps of at most `batch_size` rows.

    The plan depends on the seed and the epoch alone, never on ranks or accumulation. Without `draws`, rows come
    once each, in order. With them, row i comes draws[i] times, rounded up or down, in a shuffled order.
    """

    def __init__(
        self,
        rows: int,
        batch_size: int,
        rank: int = 0,
        ranks: int = 1,
        accumulate: int = 1,
        draws: np.ndarray | None = None,
        seed: int = 0,
        start: tuple[int, int] = (0, 0),
    ) -> None:
        self.rows, self.draws, self.seed = rows, draws, seed
        self.rank, self.ranks, self.accumulate = rank, ranks, accumulate
        self.steps = math.ceil(rows / batch_size)
        self.start = start  # the epoch and the step within it at which a continued run picks up
        self.epoch = start[0]

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps * self.accumulate

    def order(self) -> np.ndarray:
        if self.draws is None:
            return np.arange(self.rows)
        random = np.random.default_rng([self.seed, self.epoch])
        shuffled = random.permutation(self.rows)
        # Evenly spaced points along the cumulative draws: with no oversampling, exactly one lands on each row.
        hits = np.searchsorted(np.cumsum(self.draws[shuffled]), np.arange(self.rows) + random.uniform(1e-6, 1 - 1e-6))
        return random.permutation(shuffled[hits.clip(max=self.rows - 1)])

    def _visits(self, order: np.ndarray) -> np.ndarray:
        if self.draws is None:
            return np.zeros_like(order)
        in_earlier_epochs = (self.epoch * self.draws[order] + 1e-6).astype(int)
        return in_earlier_epochs + pd.Series(order).groupby(order, sort=False).cumcount().to_numpy()

    def __iter__(self) -> Iterator[Part]:
        order, epoch, parts = self.order(), self.epoch, self.ranks * self.accumulate
        visits = self._visits(order)
        for step in range(self.start[1] if epoch == self.start[0] else 0, self.steps):
            first, end = step * self.rows // self.steps, (step + 1) * self.rows // self.steps
            rows = order[first:end]
            for part in range(self.rank, parts, self.ranks):
                start, stop = part * len(rows) // parts, (part + 1) * len(rows) // parts
                yield Part(rows, start, stop, epoch, first, visits[first:end])
