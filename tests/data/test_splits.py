import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from stitchwork.data.splits import TEST, TRAIN, VAL, generate_splits, link_rows

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(5, 300), st.integers(1, 40))
def test_groups_stay_whole_and_every_class_of_every_task_trains(seed, rows, classes):
    random = np.random.default_rng(seed)
    groups, strata = random.integers(rows // 2, size=rows), random.integers(-1, classes, size=(2, rows))
    splits = generate_splits(groups, strata, 0.15, 0.15, seed)
    assert pd.Series(splits).groupby(groups).nunique().max() == 1
    for stratum in strata:
        assert set(stratum[splits == TRAIN]) | {-1} == set(stratum) | {-1}
    assert np.array_equal(splits, generate_splits(groups, strata, 0.15, 0.15, seed))


@given(seeds)
def test_each_class_is_split_in_the_asked_shares(seed):
    random = np.random.default_rng(seed)
    first, second = random.choice(5, 1000, p=[0.6, 0.2, 0.1, 0.07, 0.03]), random.choice([-1, 0, 1], 1000)
    splits = generate_splits(np.arange(1000), [second, first], 0.1, 0.2, seed)
    assert np.abs(np.bincount(splits) - [700, 100, 200]).max() <= 1
    for stratum, slack in ((first, 1.5), (second, 5)):
        counts = pd.crosstab(stratum, splits)[[VAL, TEST]].to_numpy()
        assert np.abs(counts - np.outer(np.unique(stratum, return_counts=True)[1], [0.1, 0.2])).max() <= slack


def test_another_seed_gives_another_split():
    first, second = (generate_splits(np.arange(100), [np.zeros(100, int)], 0.15, 0.15, seed) for seed in (0, 1))
    assert (first != second).mean() > 0.2


def test_rows_link_through_any_key_but_not_through_empty_cells():
    links = link_rows([pd.Series([1, 1, 2, 3, 4]), pd.Series(["", "a", "a", "", ""])])
    assert links[0] == links[1] == links[2] and len(set(links)) == 3


def test_a_hundred_small_classes_all_reach_every_split():
    species = np.arange(3000) // 30
    counts = pd.crosstab(species, generate_splits(np.arange(3000), [species, np.arange(3000) % 2], 0.15, 0.15, 0))
    assert set(counts[TRAIN]) == {21} and set(counts[VAL]) == set(counts[TEST]) == {4, 5}
