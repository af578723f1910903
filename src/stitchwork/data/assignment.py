"""Giving every row its split: from the user, from an earlier run, or newly generated."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.data.settings import DataSettings
from stitchwork.data.sources import Rows
from stitchwork.data.splits import TEST, TRAIN, UNASSIGNED, VAL, generate_splits, link_rows
from stitchwork.data.survey import Survey
from stitchwork.data.table import select_columns
from stitchwork.errors import abridge, require
from stitchwork.tasks.cells import as_names


class SplitRecord(TypedDict):
    """The splits of a run, as its checkpoints store them, or of several runs together."""

    photos: Tensor  # hashes of the files' bytes, or of the rows' numbers
    splits: Tensor
    columns: NotRequired[dict[str, list[str]]]  # by checkpoint, those of its `data.features`; not stored here


def assign_splits(
    data: DataSettings,
    rows: Rows,
    survey: Survey,
    strata: Sequence[np.ndarray],
    labels: Sequence[pd.Series],
    known: SplitRecord | None,
) -> None:
    """Fill in `rows.splits`, keeping to the `known` splits of earlier runs.

    Where the user gave training rows but no validation rows, these are taken from the training rows.
    Copies and near-copies of one photo stay together, as groups do.
    """
    contents, keys = survey.contents, [pd.Series(survey.copies)]
    if known:
        _require_same_columns(rows, known)
    if data.group:
        column = select_columns(rows.cells, [data.group], "data.group").iloc[:, 0]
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
    test_share = 0 if given else data.test_share
    splits = generate_splits(groups, [own[free] for own in strata], data.val_share, test_share, data.split_seed)
    for names in labels:
        _train_on_every_class(names[free[names.index]], np.cumsum(free) - 1, groups, splits)
    if known:
        earlier = inherited_splits(known, contents[free], groups)
        require(
            not data.split_from or (earlier != UNASSIGNED).any(),
            f"data.split_from: {data.split_from} knows none of these {data.unit}, so it has no split for them. "
            "If they were resized or edited since, copy the `split` column of that run's split.csv into the table.",
        )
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


def _require_same_columns(rows: Rows, known: SplitRecord) -> None:
    """A row of numbers is known by those numbers, and a first layer knows them by their order."""
    ours = [] if rows.numbers is None else list(rows.numbers.columns)
    for path, theirs in known.get("columns", {}).items():
        takes = [f"the columns {abridge(own, ', ')}" if own else "photos" for own in (theirs, ours)]
        odd = sorted(set(map(str.lower, theirs)) ^ set(map(str.lower, ours)))
        detail = f" Only one of them has {abridge(odd, ', ')}." if odd and ours and theirs else ""
        require(
            list(map(str.lower, theirs)) == list(map(str.lower, ours)),
            f"{path} took {takes[0]}, but this run takes {takes[1]}.{detail} Give `data.features` the same columns "
            "in the same order, or remove `init_from` and `split_from`; a `split` column keeps a split.",
        )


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
