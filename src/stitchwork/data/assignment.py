"""Giving every row its split: from the user, from an earlier run, or newly generated."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.data.sources import Rows
from stitchwork.data.splits import TEST, TRAIN, UNASSIGNED, VAL, generate_splits, link_rows
from stitchwork.data.survey import Survey
from stitchwork.data.table import select_columns
from stitchwork.errors import abridge, require
from stitchwork.tasks.cells import as_names

SplitRecord = dict[str, Tensor]
"""A run's splits, as a checkpoint stores them: `photos` holds hashes of the files' bytes, `splits` their splits."""


def assign_splits(
    rows: Rows,
    survey: Survey,
    group: str | None,
    strata: Sequence[np.ndarray],
    labels: Sequence[pd.Series],
    val_share: float,
    test_share: float,
    seed: int,
    known: SplitRecord | None,
) -> None:
    """Fill in `rows.splits`, keeping to the `known` splits of earlier runs.

    Where the user gave training rows but no validation rows, these are taken from the training rows.
    Copies and near-copies of one photo stay together, as groups do.
    """
    contents, keys = survey.contents, [pd.Series(survey.copies)]
    if group:
        column = select_columns(rows.cells, [group], "data.group").iloc[:, 0]
        _refuse_split_groups(as_names(column), rows.splits)
        keys.append(group_names(column))
    given = (rows.splits != UNASSIGNED).all()
    require(not given or TRAIN in rows.splits, "No row is in the training split. Mark some as `train`.")
    if given and known:
        _refuse_scoring_trained_photos(rows, contents, known)
    if given and VAL in rows.splits:
        return
    free = rows.splits != TEST
    groups = link_rows([key[free] for key in keys])
    splits = generate_splits(groups, [own[free] for own in strata], val_share, 0 if given else test_share, seed)
    for names in labels:
        _train_on_every_class(names[free[names.index]], np.cumsum(free) - 1, groups, splits)
    if known:
        earlier = inherited_splits(known, contents[free], groups)
        splits = np.where(earlier == UNASSIGNED, splits, earlier)
    require(
        TRAIN in splits and VAL in splits,
        f"{groups.max() + 1} distinct photos or groups are too few to set some aside for validation. "
        "Add more, raise `data.val_share`, or give the table a `split` column.",
    )
    rows.splits = rows.splits.copy()
    rows.splits[free] = splits


def group_names(column: pd.Series) -> pd.Series:
    return as_names(column).str.lower()  # `P7` and `p7` are probably one patient, and joining two does no harm


def record_splits(contents: np.ndarray, splits: np.ndarray) -> SplitRecord:
    return {"photos": torch.tensor(contents), "splits": torch.tensor(splits, dtype=torch.int8)}


def inherited_splits(record: SplitRecord, contents: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """As `recorded_splits`, but a group's new photos follow its old ones. Training wins where old ones disagree."""
    earlier = pd.Series(recorded_splits(record, contents)).replace(UNASSIGNED, np.nan)
    return earlier.groupby(groups).transform("min").fillna(UNASSIGNED).to_numpy(dtype=int)


def _refuse_scoring_trained_photos(rows: Rows, contents: np.ndarray, known: SplitRecord) -> None:
    now = recorded_splits(record_splits(contents, rows.splits), contents)  # copies across splits are reported apart
    leaking = rows.images.index[(recorded_splits(known, contents) == TRAIN) & (now != TRAIN)].tolist()
    require(
        not leaking,
        f"The earlier run trained on {len(leaking)} photos that are now for validation or testing: "
        f"{abridge(leaking, ', ')}. Mark them as train, or set `data.split: null` to keep the earlier run's split.",
    )


def _train_on_every_class(names: pd.Series, places: np.ndarray, groups: np.ndarray, splits: np.ndarray) -> None:
    """Strata do this for rows with one class. A row with several may hold the only example of more than one."""
    holders = places[names.index]
    untrained = ~names.isin(names[splits[holders] == TRAIN].unique()).to_numpy() & ~names.duplicated().to_numpy()
    splits[np.isin(groups, groups[holders[untrained]])] = TRAIN


def recorded_splits(record: SplitRecord, contents: np.ndarray) -> np.ndarray:
    """The split that each photo had, or UNASSIGNED for a new one."""
    splits = pd.Series(record["splits"].numpy(), index=record["photos"].numpy()).groupby(level=0).min()
    return splits.reindex(contents, fill_value=UNASSIGNED).to_numpy(dtype=int)


def groups_across_splits(groups: pd.Series, splits: np.ndarray) -> list[str]:
    spread = pd.Series(splits, groups.index).groupby(groups.array, sort=False).nunique().drop("", errors="ignore")
    return spread.index[spread > 1].tolist()


def _refuse_split_groups(groups: pd.Series, splits: np.ndarray) -> None:
    leaking = [repr(name) for name in groups_across_splits(groups, splits)]
    require(
        not leaking,
        f"data.group: these values of {groups.name!r} are in more than one split: {abridge(leaking, ', ')}. "
        "Move each into one split, or set `data.split: null` to generate a split.",
    )
