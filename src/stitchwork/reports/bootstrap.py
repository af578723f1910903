"""How far a score would move on another sample of the same size."""

from collections.abc import Mapping

import numpy as np

from stitchwork.tasks.base import Rescore

RESAMPLES = 1000
FEWEST_GROUPS = 5


def bootstrap_intervals(rescorers: Mapping[str, Rescore], groups: np.ndarray) -> dict[str, tuple[float, float]]:
    """95% percentile intervals. Whole groups are drawn, since their rows are not independent.

    There is none for a metric that is mostly undefined, or where there are too few groups to tell. Nor is there
    for one that never varies, such as a perfect score: an interval of no width would claim certainty.
    """
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    if len(distinct) < FEWEST_GROUPS:
        return {}
    random, rows = np.random.default_rng(0), np.arange(len(groups))
    values = np.empty((len(rescorers), RESAMPLES))
    for resample in values.T:
        draws = np.bincount(random.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        drawn = rows.repeat(draws[group_of_row])
        resample[:] = [rescore(drawn) for rescore in rescorers.values()]
    return {
        name: tuple(np.quantile(own[np.isfinite(own)], [0.025, 0.975]).tolist())
        for name, own in zip(rescorers, values, strict=True)
        if np.isfinite(own).mean() > 0.5 and np.nanmin(own) < np.nanmax(own)
    }
