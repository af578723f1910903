"""Findings about photos that occur more than once."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stitchwork.data.examination import cells_of
from stitchwork.data.findings import Finding, describe_rows, describe_with_splits, sets_that_differ
from stitchwork.data.sources import Rows
from stitchwork.data.survey import Survey
from stitchwork.tasks import Task
from stitchwork.tasks.base import labelled_rows


def exact_copies(rows: Rows, survey: Survey) -> Finding:
    sets = sets_that_differ(survey.contents, np.where(survey.usable, np.arange(len(rows)), -1))
    return Finding("Exact duplicates", [describe_with_splits(rows, positions) for positions in sets])


def near_copies(rows: Rows, survey: Survey) -> Finding:
    sets = sets_that_differ(survey.copies, survey.contents)
    return Finding("Near-duplicates", [describe_with_splits(rows, positions) for positions in sets])


def conflicting_labels(tasks: Sequence[Task], rows: Rows, survey: Survey) -> Finding:
    """For tasks that are fitted."""
    repeated = pd.Series(survey.copies).duplicated(keep=False).to_numpy() & survey.usable
    rows, copies, contents, cases = rows.take(repeated), survey.copies[repeated], survey.contents[repeated], []
    for task in tasks if repeated.any() else []:
        cells = cells_of(task, rows)
        targets = task.encode(cells)  # in which `Yes` and `1`, or `2` and `2.0`, are the same
        labelled = np.flatnonzero(labelled_rows(targets))
        values = np.unique(np.nan_to_num(targets[labelled], nan=-np.inf), axis=0, return_inverse=True)[1]
        # A mask or a box may rightly differ between two photos that are only alike.
        same = contents if task.reads_maps else copies
        for own in sets_that_differ(same[labelled], values.ravel()):
            written = [repr(" ".join(row)) for row in cells.iloc[labelled[own]].to_numpy()]
            cases.append(f"{task.name}: {describe_rows(rows, labelled[own], written)}")
    return Finding("Duplicates with conflicting labels", cases, "At most one of each can be right for the photo.")
