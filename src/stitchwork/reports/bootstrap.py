"""How far a score would move on another sample of the same size."""

import time
from collections.abc import Mapping

import numpy as np

from stitchwork.tasks.base import Rescore

RESAMPLES = 1000
FEWEST_RESAMPLES = 100
MOST_SECONDS = 15  # for a slow metric on a large split, while other ranks wait
FEWEST_GROUPS = 5


def bootstrap_intervals(rescorers: Mapping[str, Rescore], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    """95% percentile intervals, centred on the score. Whole groups are drawn, since their rows are not independent.

    There is none for a metric that has too few values, or where there are too few groups to tell. Nor is there
    for one that never varies, such as a perfect score: an interval of no width would claim certainty.
    """
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    if len(distinct) < FEWEST_GROUPS:
        return {}
    random, rows = np.random.default_rng(0), np.arange(len(groups))
    values, deadline = np.full((len(rescorers), RESAMPLES), np.nan), time.monotonic() + MOST_SECONDS
    for resample in values.T:
        draws = np.bincount(random.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        drawn = rows.repeat(draws[group_of_row])
        resample[:] = [rescore(drawn) for rescore in rescorers.values()]
        if time.monotonic() > deadline:
            break
    return {
        name: _interval(rescore(rows), own[np.isfinite(own)])
        for (name, rescore), own in zip(rescorers.items(), values, strict=True)
        if np.isfinite(own).sum() >= FEWEST_RESAMPLES and np.nanmin(own) < np.nanmax(own)
    }


def _interval(score: float, resampled: np.ndarray) -> tuple[float, float]:
    """With few rows in each class, resampling lowers a macro average by about its standard error. That is undone."""
    low, median, high = np.quantile(resampled, [0.025, 0.5, 0.975])
    bounds = np.array([low, high]) + (score - median)
    is_fraction = resampled.min() >= 0 and resampled.max() <= 1
    return tuple((bounds.clip(0, 1) if is_fraction else bounds).tolist())
