"""What is suspect in the data and spoils the scores, but does not stop training."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stitchwork.data.sources import Rows
from stitchwork.data.splits import SPLIT_NAMES, TRAIN
from stitchwork.data.table import plain_heading
from stitchwork.errors import abridge


@dataclass(frozen=True)
class Finding:
    topic: str
    cases: list[str]
    advice: str = ""

    @property
    def heading(self) -> str:
        return f"{self.topic} ({len(self.cases):,})"

    def __str__(self) -> str:
        return f"{self.heading}:\n  {abridge(self.cases)}\n  {self.advice}".rstrip()


def sets_that_differ(keys: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """The positions of each set of rows that share a key but not a value."""
    mixed = np.flatnonzero(pd.Series(values).groupby(keys).transform("nunique") > 1)
    return [mixed[own] for own in pd.Series(mixed).groupby(keys[mixed], sort=False).indices.values()]


def describe_rows(rows: Rows, positions: np.ndarray, details: list[str]) -> str:
    """Such as `leaves.csv row 2 (a.jpg, train) = leaves.csv row 9 (b.jpg, val)`."""
    parts = []
    for (place, image), detail in zip(rows.images.iloc[positions].items(), details, strict=True):
        parts.append(f"{place} ({detail})" if place == image else f"{place} ({image}, {detail})")
    return abridge(parts, " = ")


def describe_with_splits(rows: Rows, positions: np.ndarray) -> str:
    return describe_rows(rows, positions, [SPLIT_NAMES[split] for split in rows.splits[positions]])


def copies_across_splits(rows: Rows, copies: np.ndarray) -> Finding:
    return Finding(
        "Photos with a copy or near-copy in another split",
        [describe_with_splits(rows, positions) for positions in sets_that_differ(copies, rows.splits)],
        "They make scores look too good. `data.drop: [leaked]` leaves the copies in `train` out.",
    )


def leaked_rows(splits: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Marks the training rows that have a copy in another split."""
    return (splits == TRAIN) & np.isin(copies, copies[splits > TRAIN])


def similar_spellings(labels: dict[str, pd.Series], places: pd.Index) -> Finding:
    """`labels` holds each task's class names, indexed by position among `places`."""
    cases = []
    for task, names in labels.items():
        counts, spellings = names.value_counts(), dict[str, list[str]]()
        for position, name in names.drop_duplicates().items():
            plain = plain_heading(name).replace(" ", "").rstrip(".")
            spellings.setdefault(plain, []).append(f"{name!r} ({counts[name]:,}×, first in {places[position]})")
        cases += [f"{task}: {' and '.join(alike)}" for alike in spellings.values() if len(alike) > 1]
    return Finding(
        "Labels that differ only in case, spacing or a full stop",
        cases,
        "Each is trained as a class of its own. If they mean the same, spell them the same.",
    )
