"""The learning rate's course."""

import math
from dataclasses import dataclass
from typing import Literal

ScheduleName = Literal["cosine", "one_cycle", "step", "cyclical", "plateau", "constant"]

ONE_CYCLE_RISE = 0.3
ONE_CYCLE_START = 1 / 25


@dataclass
class Schedule:
    """A factor on the rate, computed from the step rather than stepped along, so a run can resume or be extended."""

    name: ScheduleName
    warmup: float
    period: int
    drop: float
    best_score: float = -math.inf
    stale: int = 0
    drops: int = 0

    def factor(self, step: int, total: int, per_epoch: int) -> float:
        if self.name == "one_cycle":
            progress = step / total
            if progress < ONE_CYCLE_RISE:
                return 1 - (1 - ONE_CYCLE_START) * _half_cosine(progress / ONE_CYCLE_RISE)
            return _half_cosine((progress - ONE_CYCLE_RISE) / (1 - ONE_CYCLE_RISE))
        warm = int(self.warmup * total)
        periods = step / per_epoch / self.period
        return (
            min(1, (step + 1) / (warm + 1))
            * {
                "cosine": _half_cosine(max(step - warm, 0) / (total - warm)),
                "step": self.drop ** int(periods),
                "cyclical": 1 - (1 - self.drop) * abs(1 - 2 * (periods % 1)),
                "plateau": self.drop**self.drops,
                "constant": 1.0,
            }[self.name]
        )

    def observe(self, score: float) -> None:
        """Take note of a validation score, for `plateau`."""
        self.stale = 0 if score > self.best_score else self.stale + 1
        self.best_score = max(self.best_score, score)
        if self.stale >= self.period:
            self.stale, self.drops = 0, self.drops + 1


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
