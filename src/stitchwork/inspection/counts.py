"""Counting labels by task, class and split, and what the counts reveal."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from stitchwork.data.examination import cells_of
from stitchwork.data.findings import Finding
from stitchwork.data.sources import Rows
from stitchwork.data.splits import SPLIT_NAMES, TRAIN
from stitchwork.tasks import Task
from stitchwork.tasks.cells import sorted_names

SHARES = ["share of train", "share as drawn"]
FEW_TO_LEARN, FEW_TO_SCORE = 10, 3
DETERMINED = 0.95
LEAST_ROWS_PER_CLASS = 5  # with fewer, one task can "predict" another by chance


def split_names(splits: np.ndarray) -> pd.Categorical:
    """Where the split has failed, all rows are counted together."""
    if (splits < 0).any():
        return pd.Categorical(["all"] * len(splits))
    return pd.Categorical.from_codes(splits, SPLIT_NAMES).remove_unused_categories()


def has_label(task: Task, rows: Rows) -> np.ndarray:
    return (cells_of(task, rows) != "").any(axis=1).to_numpy()


def coverage(tasks: Sequence[Task], rows: Rows) -> pd.DataFrame:
    """Labelled rows, by task and split."""
    labelled = {task.name: has_label(task, rows) for task in tasks}
    return pd.DataFrame(labelled, index=range(len(rows))).groupby(split_names(rows.splits)).sum().T


def class_counts(labels: pd.Series, labelled: np.ndarray, splits: np.ndarray, draws: np.ndarray) -> pd.DataFrame:
    """Rows by class and split, and each class's share of the task's training rows before and after oversampling."""
    counts = labels.groupby([labels, split_names(splits)[labels.index]], observed=False).size().unstack()
    counts.columns = list(counts.columns)
    drawn = np.zeros(len(splits))
    drawn[splits <= TRAIN] = draws
    for heading, weights in zip(SHARES, ((splits <= TRAIN).astype(float), drawn), strict=True):
        by_class = pd.Series(weights[labels.index]).groupby(labels.to_numpy()).sum()
        counts[heading] = by_class / (weights[labelled].sum() or 1)
    return counts.loc[sorted_names(counts.index)]


def rare_classes(covered: pd.DataFrame, classes: dict[str, pd.DataFrame]) -> Finding:
    cases = [f"{task}: no label in {split}" for (task, split), count in covered.stack().items() if not count]
    for task, counts in classes.items():
        for name, row in counts.drop(columns=SHARES).iterrows():
            short = [
                f"rare in {split} ({count})" if count else f"absent from {split}"
                for split, count in row.items()
                if covered.loc[task, split] and count < (FEW_TO_SCORE if split in ("val", "test") else FEW_TO_LEARN)
            ]
            cases += [f"{task}: {name!r} is {', '.join(short)}"] * bool(short)
    return Finding("Rare or absent classes", cases, "Their figures will be unreliable. Label more, or merge classes.")


def dependent_tasks(labels: dict[str, pd.Series]) -> Finding:
    """By Goodman and Kruskal's lambda: the share of a constant guess's errors that knowing the other task removes."""
    answers = {task: _one_code_per_row(names) for task, names in labels.items() if len(names)}
    cases = []
    for known, guessed in permutations(answers, 2):
        both = pd.concat([answers[known], answers[guessed]], axis=1, join="inner", keys=["known", "guessed"])
        if len(both) < LEAST_ROWS_PER_CLASS * max(both["known"].nunique(), 4):
            continue
        right, constant = both.value_counts().groupby(level="known").max().sum(), both["guessed"].value_counts().max()
        if len(both) - constant >= LEAST_ROWS_PER_CLASS and right - constant >= DETERMINED * (len(both) - constant):
            cases.append(f"{known} determines {guessed} in {right:,} of the {len(both):,} rows that have both")
    return Finding("Tasks that follow from another", cases, "A task that is determined adds little to learn from.")


def _one_code_per_row(names: pd.Series) -> pd.Series:
    """The same number for rows with the same set of classes."""
    return pd.Series(pd.util.hash_array(pd.factorize(names)[0] + 1), names.index).groupby(level=0).sum()
