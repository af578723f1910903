"""Which rows `validate` and `test` score, so that none that the run trained on slips in unannounced."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from stitchwork.data.assignment import group_names, inherited_splits
from stitchwork.data.examination import survey_rows
from stitchwork.data.module import ImageData
from stitchwork.data.sources import Rows
from stitchwork.data.splits import SPLIT_NAMES, TEST, TRAIN, UNASSIGNED, link_rows
from stitchwork.data.table import find_column
from stitchwork.errors import require
from stitchwork.problems import notice
from stitchwork.reports.console import say

Split = Literal["val", "test"]


def rows_to_score(data: ImageData, ours: dict[str, Any], split: Split, elsewhere: bool) -> tuple[Rows, np.ndarray]:
    """The rows of a split. New data with no split of its own is scored whole, less what the run has already used."""
    rows, wanted = data.read_rows(split_is_optional=elsewhere), SPLIT_NAMES.index(split)
    given = (rows.splits != UNASSIGNED).all()
    marked = given and (wanted in rows.splits or wanted == TEST)  # validation rows may have come out of training
    if marked:
        rows = rows.take(rows.splits == wanted)
    require(len(rows), f"There are no {split} rows. To score other photos, add `--data.table` or `--data.folder`.")
    survey = survey_rows(rows)
    survey.require_usable()
    contents = survey.contents
    keys = [pd.Series(contents)]
    if (group := ours["config"]["data"]["group"]) and (heading := find_column(rows.cells, group)):
        keys.append(group_names(rows.cells[heading]))
    earlier = inherited_splits(ours["split"], contents, link_rows(keys))
    if not marked:
        chosen = (earlier == wanted) | ((earlier == UNASSIGNED) & elsewhere & (not given))
        require(
            chosen.any(),
            f"None of these photos is in the run's {split} split or new to it. "
            f"To score them all the same, mark them as {split} in a `split` column.",
        )
        if elsewhere and not chosen.all():
            notice(f"{(~chosen).sum():,} of {len(rows):,} rows are left out, as they belong to the run's other splits.")
        rows, contents = rows.take(chosen), contents[chosen]
    elif trained := (earlier == TRAIN).sum():
        notice(f"The run trained on the photo or group of {trained:,} of these rows, which flatters the scores.")
    rows.splits = np.full(len(rows), wanted)
    columns = [column for task in data.tasks for column in task.source_columns()]
    absent = [column for column in columns if not find_column(rows.cells, column)]
    if elsewhere and 0 < len(absent) < len(columns):
        say(f"Not scored, since the table has no such column: {', '.join(absent)}")
        rows.cells = rows.cells.assign(**dict.fromkeys(absent, ""))
    return rows, contents
