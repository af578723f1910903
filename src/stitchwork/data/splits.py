"""Seeded, stratified splits that keep groups whole."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SPLIT_NAMES = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
UNASSIGNED = -1
SPELLINGS = {"training": TRAIN, "valid": VAL, "validation": VAL, "dev": VAL, "testing": TEST}


def split_index(name: str) -> int:
    name = name.strip().casefold()
    return SPLIT_NAMES.index(name) if name in SPLIT_NAMES else SPELLINGS.get(name, UNASSIGNED)


def link_rows(keys: Sequence[pd.Series]) -> np.ndarray:
    """Number the sets of rows that are joined by sharing a value of any key. An empty key joins nothing."""
    count = len(keys[0])
    firsts = []
    for key in keys:
        codes = pd.factorize(key.replace("", None))[0]
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(np.where(codes < 0, np.arange(count), first[inverse]))
    edges = (np.tile(np.arange(count), len(keys)), np.concatenate(firsts))
    return connected_components(coo_array((np.ones(len(edges[0])), edges), shape=(count, count)), directed=False)[1]


def generate_splits(groups: np.ndarray, strata: Sequence[np.ndarray], val: float, test: float, seed: int) -> np.ndarray:
    """A split for each row. `groups` numbers the rows that stay together, and `strata` has one array per task.

    Groups are lined up by their labels and dealt out at even intervals, so that every stretch of the line, and so
    every class, is split in nearly the asked proportions. Every stratum keeps a group in training.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    random = np.random.default_rng(seed)
    rarity = [_rank_by_rarity(stratum) for stratum in strata]
    rarest = [pd.Series(ranks).groupby(groups).min().to_numpy() for ranks in rarity]
    rarest.sort(key=lambda ranks: len(np.unique(ranks)))  # the last key leads, and is balanced best
    line = np.lexsort([random.permutation(len(sizes)), sizes, *rarest])

    assigned = np.full(len(sizes), TRAIN)
    held_out = line[_evenly(len(line), val + test, random)]
    assigned[held_out] = VAL
    assigned[held_out[_evenly(len(held_out), test / (val + test or 1), random)]] = TEST
    if val and len(held_out) and VAL not in assigned:
        assigned[held_out[0]] = VAL

    for stratum in strata:
        for value in np.setdiff1d(stratum[stratum >= 0], stratum[assigned[groups] == TRAIN]):
            holders = groups[stratum == value]
            if TRAIN not in assigned[holders]:
                assigned[holders[0]] = TRAIN
    return assigned[groups]


def _rank_by_rarity(stratum: np.ndarray) -> np.ndarray:
    """0 for the rarest value, and the highest rank for unlabelled rows."""
    values, inverse, counts = np.unique(stratum, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort([counts, values < 0]))[inverse]


def _evenly(count: int, share: float, random: np.random.Generator) -> np.ndarray:
    """Marks `share` of `count` places at even intervals, from a random start."""
    return np.diff(np.floor(np.arange(count + 1) * share + random.random())) > 0
