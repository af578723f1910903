"""Reading, checking and splitting the rows that the settings name, and fitting the tasks to them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from stitchwork.data.assignment import SplitRecord, assign_splits
from stitchwork.data.findings import Finding, copies_across_splits, leaked_rows, similar_spellings
from stitchwork.data.number_rows import survey_numbers
from stitchwork.data.oversampling import expected_draws
from stitchwork.data.settings import DataSettings
from stitchwork.data.sources import (
    Rows,
    read_splits,
    rows_from_class_folders,
    rows_from_table,
    rows_from_tables,
    rows_of_numbers,
)
from stitchwork.data.spec import about_task
from stitchwork.data.splits import TRAIN
from stitchwork.data.survey import Survey, examine_photos
from stitchwork.data.table import find_column, select_columns
from stitchwork.errors import require
from stitchwork.problems import Problems
from stitchwork.tasks import Task
from stitchwork.tasks.base import Files
from stitchwork.tasks.cells import as_names
from stitchwork.tasks.labels import class_labels


@dataclass
class Examination:
    """What reading the data has turned up. Rows that were dropped on request are no longer among `rows`."""

    rows: Rows
    survey: Survey
    labels: dict[str, pd.Series]  # the `class_labels` of each task whose cells could be read
    fitted: list[Task]  # those with no problem
    draws: np.ndarray  # how often each training row is drawn in an epoch
    dropped: list[str]
    problems: Problems

    def warnings(self) -> list[Finding]:
        """The findings that matter enough to be repeated whenever training starts."""
        spellings = similar_spellings(self.labels, self.rows.cells.index)
        return [found for found in (spellings, copies_across_splits(self.rows, self.survey.copies)) if found.cases]


def read_source(data: DataSettings, split_is_optional: bool, problems: Problems) -> Rows:
    columns = [column for task in data.tasks for column in task.source_columns()]
    columns += filter(None, [data.group])
    read = partial(rows_from_table, image=data.image, root=data.root)
    if data.features:
        read = partial(rows_of_numbers, features=data.features, reserved=[*columns, data.split or "split"])
    if data.folder:
        rows = rows_from_class_folders(Path(data.folder), columns)
    elif isinstance(data.table, dict):
        rows = rows_from_tables(data.table, read, columns)
    else:
        rows = read(Path(str(data.table)))
        optional = split_is_optional or data.split == "split"
        with problems.noting():
            if data.split and (not optional or find_column(rows.cells, data.split)):
                rows.splits = read_splits(rows.cells, data.split)
    for heading in filter(None, (find_column(rows.cells, column) for column in columns if data.missing)):
        rows.cells[heading] = rows.cells[heading].mask(as_names(rows.cells[heading]).isin(data.missing), "")
    return rows


def examine_rows(data: DataSettings, rows: Rows, known: SplitRecord | None, problems: Problems) -> Examination:
    """Goes as far as the data's problems allow, so that all of them are listed together."""
    survey, dropped = survey_rows(rows, near_copies=True), []
    if "unusable" in data.drop and survey.usable.any():
        dropped += survey.fault_lines()
        rows, survey = rows.take(survey.usable), survey.take(survey.usable)
    if "leaked" in data.drop:
        leaked = leaked_rows(rows.splits, survey.copies)
        dropped += [f"{place}: its photo is also in another split." for place in rows.images.index[leaked]]
        rows, survey = rows.take(~leaked), survey.take(~leaked)
    with problems.noting():
        survey.require_usable("Replace them, remove their rows, or set `data.drop: [unusable]`.")

    strata, labels, fitted = {}, {}, []
    for task in data.tasks:
        with problems.noting():
            cells = cells_of(task, rows)
            with about_task(task.name):
                strata[task.name], labels[task.name] = task.strata(cells), class_labels(task, cells)
    with problems.noting():
        assign_splits(data, rows, survey, list(strata.values()), list(labels.values()), known)
    training = rows.splits <= TRAIN  # all of them, if the split has failed
    balanced = [strata[name][training] for name in data.oversample if name in strata]
    draws = expected_draws(balanced, training.sum(), data.oversample_strength)
    for task in (task for task in data.tasks if task.name in strata and training.any()):
        with problems.noting(), about_task(task.name):
            cells = cells_of(task, rows)
            labelled = (cells[training] != "").any(axis=None)
            require(labelled, "No training row has a label. Fill some in, or remove the task.")
            task.fit(cells[training])
            task.prepare_loss(task.encode(cells)[training], draws)
            fitted.append(task)
    return Examination(rows, survey, labels, fitted, draws, dropped, problems)


def survey_rows(rows: Rows, near_copies: bool = False) -> Survey:
    return examine_photos(rows.paths, near_copies) if rows.hashes is None else survey_numbers(rows.hashes)


def cells_of(task: Task, rows: Rows) -> pd.DataFrame:
    cells = select_columns(rows.cells, task.source_columns(), f"Task {task.name!r}")
    with about_task(task.name):
        return task.with_files(cells, Files(rows.paths, rows.locate, partial(find_column, rows.cells)))
