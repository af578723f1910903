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
"""Generated splits, as a checkpoint stores them: `photos` holds hashes of the files' bytes, `splits` their splits."""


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
) -> SplitRecord | None:
    """Fill in `rows.splits`, and return the record of whatever had to be generated.

    Where the user gave training rows but no validation rows, these are taken from the training rows.
    Copies and near-copies of one photo stay together, as groups do.
    """
    contents, keys = survey.contents, [pd.Series(survey.copies)]
    if group:
        names = as_names(select_columns(rows.cells, [group], "data.group").iloc[:, 0])
        _refuse_split_groups(names, rows.splits)
        keys.append(names.str.lower())  # `P7` and `p7` are probably one patient, and joining two does no harm
    given = (rows.splits != UNASSIGNED).all()
    require(not given or TRAIN in rows.splits, "No row is in the training split. Mark some as `train`.")
    if given and VAL in rows.splits:
        return None
    free = rows.splits != TEST
    groups = link_rows([key[free] for key in keys])
    splits = generate_splits(groups, [own[free] for own in strata], val_share, 0 if given else test_share, seed)
    for names in labels:
        _train_on_every_class(names[free[names.index]], np.cumsum(free) - 1, groups, splits)
    if known:
        # A group that has gained photos follows its old ones; training wins if two old groups have been joined.
        earlier = pd.Series(recorded_splits(known, contents[free])).replace(UNASSIGNED, np.nan)
        splits = earlier.groupby(groups).transform("min").fillna(pd.Series(splits)).to_numpy(dtype=int)
    require(
        TRAIN in splits and VAL in splits,
        f"{groups.max() + 1} distinct photos or groups are too few to set some aside for validation. "
        "Add more, raise `data.val_share`, or give the table a `split` column.",
    )
    rows.splits = rows.splits.copy()
    rows.splits[free] = splits
    return {"photos": torch.from_numpy(contents[free]), "splits": torch.from_numpy(splits.astype(np.int8))}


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
