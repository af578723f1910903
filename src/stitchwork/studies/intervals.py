"""Intervals for the difference between two arms, paired over seeds and over validation rows.

A difference would change with other seeds, and with other rows. The first variance comes from the seeds'
differences, and the second from a jackknife that leaves out one block of whole groups at a time. Their sum gets
Welch and Satterthwaite's degrees of freedom. Chance disagreement on single rows is in both, which errs on the wide
side. benchmarks/compare_error_rates.py measures how often the intervals miss.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import stdtrit

BLOCKS = 30
ERROR_RATE = 0.05
MOST_WIDENING = 3  # by the floor from other arms, or one arm that collapses would hide every difference

Gain = dict[str, Any]
"""`value`; its 95% `interval`; one that is `simultaneous` with those of its family; and the latter's `verdict`."""

BETTER, WORSE, UNCLEAR = "better", "worse", "no detectable difference"


def deal_blocks(groups: np.ndarray) -> np.ndarray:
    """A block for each row, at random but the same for a whole group."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(distinct))[group_of_row] % BLOCKS


def family_size(comparisons: int, is_main: bool) -> int:
    """What to divide the error rate by. The main question gets half of it, and the other comparisons share the rest."""
    return 1 if comparisons == 1 else 2 if is_main else 2 * (comparisons - 1)


@dataclass
class Paired:
    """One figure of every run, by arm. Each array is shaped (seeds, 1 + blocks): on all rows, then without each block.

    A failed run is NaN. `blocks` counts those that hold rows that bear on the figure.
    """

    arms: dict[str, np.ndarray]
    blocks: int

    def __post_init__(self) -> None:
        differences = [self._differences(*pair)[:, 0] for pair in combinations(self.arms, 2)]
        variances = [own.var(ddof=1) for own in differences if len(own) > 1]
        # Few seeds often agree by luck, so no pair of arms counts as steadier than the mean of all pairs. That floor
        # is worth some degrees of freedom, but not all of the other arms', which may be steadier than these two.
        self.usual_variance = float(np.mean(variances)) if variances else 0.0
        self.borrowed = min(max(len(variances), 1) ** 0.25, 2.0)

    def _differences(self, arm: str, baseline: str) -> np.ndarray:
        differences = self.arms[arm] - self.arms[baseline]
        return differences[np.isfinite(differences[:, 0])]

    def gain(self, arm: str, baseline: str, family: int = 1) -> Gain | None:
        """None if the two have no seed in common. The simultaneous interval has the error rate over `family`."""
        differences = self._differences(arm, baseline)
        if not len(differences):
            return None
        value = float(differences[:, 0].mean())
        gain: Gain = {"value": value, "interval": None, "simultaneous": None, "verdict": UNCLEAR}
        if len(differences) > 1 and self.blocks > 1 and (reach := self._reach(differences, ERROR_RATE)) > 0:
            wider = self._reach(differences, ERROR_RATE / family)
            gain |= {"interval": [value - reach, value + reach], "simultaneous": [value - wider, value + wider]}
            gain["verdict"] = BETTER if value > wider else WORSE if value < -wider else UNCLEAR
        return gain

    def _reach(self, differences: np.ndarray, rate: float) -> float:
        seeds, left_out = len(differences), differences[:, 1:].mean(axis=0)
        seen, over_rows = differences[:, 0].var(ddof=1) / seeds, (len(left_out) - 1) * left_out.var()
        over_seeds = max(seen, min(self.usual_variance / seeds, MOST_WIDENING**2 * (seen + over_rows)))
        if not (total := over_seeds + over_rows) > 1e-18:  # undefined, or a width of nothing that would claim certainty
            return 0.0
        parts = ((over_seeds, self.borrowed * (seeds - 1)), (over_rows, self.blocks - 1))
        freedom = 1 / sum((variance / total) ** 2 / own for variance, own in parts)
        return float(stdtrit(freedom, 1 - rate / 2)) * math.sqrt(total)
