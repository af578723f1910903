"""A task's classes, for looking at the data before the task is fitted."""

import copy
from contextlib import suppress

import numpy as np
import pandas as pd

from stitchwork.errors import StitchworkError
from stitchwork.tasks.base import Task
from stitchwork.tasks.dense.base import DenseTask
from stitchwork.tasks.multiclass import Multiclass
from stitchwork.tasks.multilabel import Multilabel


def class_labels(task: Task, cells: pd.DataFrame) -> pd.Series:
    """Each class that applies, indexed by the position of its row. Empty for a task with no classes."""
    cells = cells.reset_index(drop=True)
    if isinstance(task, Multiclass):
        names = task.names(cells)
        return names[names != ""]
    if isinstance(task, Multilabel):
        task = copy.copy(task)
        task.classes = task.classes if task.columns else []
        try:
            task.fit(cells)
            rows, labels = np.nonzero(task.encode(cells) == 1)
            return pd.Series(task.classes, dtype="str").iloc[labels].set_axis(rows)
        except StitchworkError:  # which fitting the real task reports
            pass
    if isinstance(task, DenseTask):
        with suppress(StitchworkError):
            (task := copy.copy(task)).fit(cells)
            names = {row: task.classes_in(label) for row, label in zip(*task.known(cells), strict=True)}
            return pd.Series(names, dtype=object).explode().dropna().astype("str")
    return pd.Series([], dtype="str")
