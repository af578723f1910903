"""How often to draw each training row so that rare classes are seen more."""

from collections.abc import Sequence

import numpy as np


def expected_draws(strata: Sequence[np.ndarray], rows: int, strength: float) -> np.ndarray:
    """Each row's mean number of draws per epoch. They sum to `rows`, so an epoch keeps its length.

    For one task, a class of n rows is drawn in proportion to n^(1 - strength), and unlabelled rows keep their
    share. For several tasks, the draws are the mean of each task's own.
    """
    if not strata:
        return np.ones(rows)
    draws = np.ones((len(strata), rows))
    for own, stratum in zip(draws, strata, strict=True):
        known = stratum >= 0
        if known.any():
            weights = np.bincount(stratum[known])[stratum[known]] ** -float(strength)
            own[known] = weights / weights.mean()
    return draws.mean(axis=0)
