"""The rows that a study may use. They are read and split once, and the test rows are then left behind."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from stitchwork.data.assignment import group_names, inherited_splits
from stitchwork.data.module import Examination, ImageData, cells_of
from stitchwork.data.sources import Rows
from stitchwork.data.spec import Spec
from stitchwork.data.splits import TEST, TRAIN, VAL, generate_splits, link_rows
from stitchwork.data.table import select_columns
from stitchwork.errors import require
from stitchwork.models import MultiTaskModel
from stitchwork.registry import search_working_directory
from stitchwork.tasks.labels import class_labels
from stitchwork.training.config import Config
from stitchwork.training.earlier_runs import earlier_split
from stitchwork.training.prepare import configure

NO_FOLD = -1  # always in training


class StudyData(ImageData):
    """Can serve rows that are already split, and for only some of the tasks.

    Tasks are left out last, so a task that trains alone gets the same steps as it does beside the others.
    """

    given: Rows | None = None
    kept: Sequence[str] = ()

    def _read(self, *args: Any) -> Rows:
        return super()._read(*args) if self.given is None else self.given

    def examine(self, *args: Any) -> Examination:
        self.found = super().examine(*args)
        return self.found

    def use(self, spec: Spec, *args: Any) -> None:
        tasks = [task for task in spec.tasks if task.name in self.kept]
        super().use(replace(spec, tasks=tasks or spec.tasks), *args)


def prepare_rows(config: Config, rows: Rows | None, tasks: Sequence[str] = ()) -> tuple[StudyData, MultiTaskModel]:
    """As `prepare`, but on `rows` if they are given, and for `tasks` if any are named."""
    search_working_directory()
    for section in (config["model"], *config["data"]["tasks"].values()):
        if "." in section["class_path"]:  # in a process of its own, no parser has imported it
            pkgutil.resolve_name(section["class_path"])
    data, model, preprocessing = configure(config, StudyData)
    assert isinstance(data, StudyData)
    data.given, data.kept = rows, tasks
    data.load(preprocessing, config["seed_everything"], earlier_split(config if rows is None else _unsplit(config)))
    return data, model


def _unsplit(config: Config) -> Config:
    """Without `split_from`, the earlier split is only that of the runs whose weights the model starts from."""
    return config | {"data": config["data"] | {"split_from": None}}


@dataclass
class Pool:
    """The training and validation rows."""

    rows: Rows
    groups: np.ndarray  # a number that each row shares with its `data.group` and with copies of its photo

    @classmethod
    def of(cls, data: StudyData) -> Self:
        rows, keys = data.found.rows, [pd.Series(data.found.survey.copies)]
        if data.group:
            keys.append(group_names(select_columns(rows.cells, [data.group], "data.group").iloc[:, 0]))
        usable = rows.splits != TEST
        return cls(rows.take(usable), link_rows([key[usable] for key in keys]))

    def folds(self, count: int, data: StudyData, config: Config) -> np.ndarray:
        """The fold in which each row is validated. Folds keep groups whole, and are stratified over all tasks."""
        cells = [cells_of(task, self.rows) for task in data.tasks]
        strata = [task.strata(own) for task, own in zip(data.tasks, cells, strict=True)]
        folds = np.full(len(self.rows), count - 1)
        if known := earlier_split(_unsplit(config)):
            contents = data.found.survey.contents[data.found.rows.splits != TEST]
            folds[inherited_splits(known, contents, self.groups) == TRAIN] = NO_FOLD
        for fold in range(count - 1):
            if len(left := np.flatnonzero(folds == count - 1)):
                own_strata, seed = [own[left] for own in strata], data.split_seed + fold
                folds[left[generate_splits(self.groups[left], own_strata, 1 / (count - fold), 0, seed) == VAL]] = fold
        for classes in (*(pd.Series(own)[own >= 0] for own in strata), *map(class_labels, data.tasks, cells)):
            # A class that lies in one fold alone would be unknown to the model that is scored on it.
            spread = pd.Series(folds[classes.index]).groupby(classes.to_numpy()).transform("nunique").to_numpy()
            confined = classes.index[(spread == 1) & ~classes.duplicated().to_numpy()]
            folds[np.isin(self.groups, self.groups[confined])] = NO_FOLD
        require(
            len(set(folds.tolist()) - {NO_FOLD}) == count,
            f"{self.groups.max() + 1} distinct photos or groups are too few for {count} folds. Lower `folds`.",
        )
        return folds

    def validating(self, chosen: np.ndarray) -> Rows:
        return replace(self.rows, splits=np.where(chosen, VAL, TRAIN))
