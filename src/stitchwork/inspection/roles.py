"""Guessing the columns that are neither photos nor labels: the split and the group."""

import numpy as np
import pandas as pd

from stitchwork.data.splits import UNASSIGNED, split_index
from stitchwork.tasks.cells import as_names
from stitchwork.tasks.guessing import AMOUNT_WORDS, CLASS_WORDS, LEVEL_WORDS, mentions, words_of

GROUP_WORDS = (
    "group patient subject participant person case animal house property listing plant tree specimen sample slide "
    "lesion study session visit video sequence scene site plot"
)
KIND_OR_GROUP = ("animal", "plant", "tree", "lesion", "scene")  # a group only if its values are numbered
ID_WORDS = "id uuid no nr number name"
LEAST_GROUPS, LEAST_UNNAMED_GROUPS, LARGEST_UNNAMED_GROUP = 8, 20, 20


def find_split_column(table: pd.DataFrame) -> str | None:
    """One with a few stray cells is still taken, so that they get mended rather than the split ignored."""
    for heading in sorted(table, key=lambda heading: not mentions(heading, "split")):
        counts = table[heading].value_counts()
        splits = np.array([split_index(name) for name in counts.index[:20]])
        if split_index("train") in splits and counts[:20][splits != UNASSIGNED].sum() >= len(table) / 2:
            return heading
    return None


def find_group_columns(table: pd.DataFrame) -> list[str]:
    """Columns that seem to say which photos show the same thing, the likeliest first."""
    ranked: list[tuple[int, int, str]] = []
    for heading in table:
        names = as_names(table[heading])
        names = names[names != ""]
        groups = names.nunique()
        if len(names) < len(table) / 2 or groups == len(names) or mentions(heading, CLASS_WORDS):
            continue
        words = words_of(heading)
        if " ".join(words) in KIND_OR_GROUP and not names.str.contains(r"\d").any():
            continue
        named = bool(words) and set(words) <= {*GROUP_WORDS.split(), *ID_WORDS.split()} and words != ["number"]
        if (named or words[-1:] == ["id"]) and groups >= LEAST_GROUPS:
            ranked.append((not mentions(heading, GROUP_WORDS), groups, heading))
        elif _behaves_like_a_group(names, table):
            ranked.append((2, -groups, heading))
    # Of named groups the coarser is the safer: a patient rather than one of their visits.
    return [heading for *_, heading in sorted(ranked)]


def _behaves_like_a_group(names: pd.Series, table: pd.DataFrame) -> bool:
    """Many small sets of rows, within each of which another column never changes."""
    if not max(LEAST_UNNAMED_GROUPS, len(names) / LARGEST_UNNAMED_GROUP) <= names.nunique() <= len(names) / 2:
        return False
    if mentions(str(names.name), f"{AMOUNT_WORDS} {LEVEL_WORDS}") or names.str.fullmatch(r"-?\d*[.,]\d+").any():
        return False
    others = table.loc[names.index].drop(columns=names.name)
    return bool(((others.groupby(names).nunique() == 1).all() & (others.nunique() > 1)).any())
