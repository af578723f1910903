"""The `data` section of a config."""

import copy
import hashlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Protocol

import lightning as L
import numpy as np
import pandas as pd
from torch.utils.data import DataLoader

from stitchwork.data.assignment import SplitRecord, assign_splits, group_names, record_splits
from stitchwork.data.augment import Augment
from stitchwork.data.cache import Cache, Records
from stitchwork.data.dataset import Batch, Photos
from stitchwork.data.features import Features
from stitchwork.data.findings import Finding, copies_across_splits, leaked_rows, similar_spellings
from stitchwork.data.loading import make_loader
from stitchwork.data.number_rows import NumberRows, survey_numbers
from stitchwork.data.oversampling import expected_draws
from stitchwork.data.pixel_cache import PixelCache
from stitchwork.data.sampler import StepSampler
from stitchwork.data.sources import (
    Rows,
    read_splits,
    rows_from_class_folders,
    rows_from_table,
    rows_from_tables,
    rows_of_numbers,
)
from stitchwork.data.spec import Spec, about_task
from stitchwork.data.splits import SPLIT_NAMES, TRAIN, link_rows
from stitchwork.data.survey import Survey, examine_photos
from stitchwork.data.table import find_column, select_columns
from stitchwork.data.views import Views
from stitchwork.errors import require, suggest
from stitchwork.images.preprocessing import Preprocessing, ResizeRule
from stitchwork.problems import Problems, notice
from stitchwork.tasks import Task
from stitchwork.tasks.base import Files
from stitchwork.tasks.cells import as_names, names_from_config
from stitchwork.tasks.labels import class_labels


@dataclass
class Examination:
    """What reading the data has turned up. Rows that were dropped on request are no longer among `rows`."""

    rows: Rows
    survey: Survey
    labels: dict[str, pd.Series]  # the `class_labels` of each task whose cells could be read
    fitted: list[Task]  # those with no problem
    dropped: list[str]
    problems: Problems

    def warnings(self) -> list[Finding]:
        """The findings that matter enough to be repeated whenever training starts."""
        spellings = similar_spellings(self.labels, self.rows.cells.index)
        return [found for found in (spellings, copies_across_splits(self.rows, self.survey.copies)) if found.cases]


class Shortcut(Protocol):
    """Turns a batch's photos into the frozen stages' output."""

    stored: tuple[Views, Records] | None

    def __call__(self, images: Any) -> Any: ...


class ImageData(L.LightningDataModule):
    """Photos with a table of labels, or in class folders."""

    def __init__(
        self,
        tasks: dict[str, Task],
        table: str | dict[str, str] | None = None,
        folder: str | None = None,
        image: str = "image",
        root: str | None = None,
        split: str | None = "split",
        group: str | None = None,
        missing: list[str | int | float] | None = None,
        drop: list[Literal["unusable", "leaked"]] | None = None,
        val_share: float = 0.15,
        test_share: float = 0.15,
        split_seed: int = 0,
        split_from: str | None = None,
        size: int | tuple[int, int] | None = None,
        resize: ResizeRule = "stretch",
        value_range: tuple[float, float] | None = None,
        augment: Augment | None = Augment(),  # noqa: B008 - the parser reads the defaults off it
        oversample: list[str] | None = None,
        oversample_strength: float = 1.0,
        batch_size: int = 32,
        workers: int | None = None,
        views: int | Literal["fresh"] | None = None,
        cache_folder: str | None = None,
        cache_gigabytes: float | None = None,
        features: list[str] | None = None,
    ) -> None:
        """
        Args:
            tasks: What to predict, by name: Multiclass, Binary, Multilabel, Ordinal, Regression,
                Segmentation, Depth, Normals, Detection or your own class.
            table: A table with one row per photo, or one such table for each of train, val and test.
            folder: Instead of a table, one folder per class, optionally inside train, val and test folders.
            image: The column of file names, or a pattern such as "leaf/{id}.jpg".
            root: The folder that file names start from. Default: the table's.
            split: The column of train, val and test. Without one, the split is generated.
            group: A column whose rows must stay in one split, such as a patient or a house.
            missing: Cells that mean "not labelled", as an empty one does, such as NA or -1.
            drop: Rows to leave out: those with an `unusable` photo, and training photos `leaked` into another split.
            val_share: The share of a generated split that is for validation.
            test_share: The share of a generated split that is for testing.
            split_seed: Seeds a generated split, so that runs with different training seeds share it.
            split_from: A checkpoint whose split to reuse.
            size: Height and width of the network's input. Default: the backbone's own.
            resize: How other shapes reach that size: stretch them, pad them, or crop their middle.
            value_range: Black and white in photos of more than 8 bits. Default: from the training photos.
            augment: Random changes to training photos; null for none.
            oversample: Tasks whose rare classes are drawn more often in training.
            oversample_strength: 1 draws all classes equally often; 0.5 goes halfway there.
            batch_size: Rows per optimiser step, over all devices and accumulation together.
            workers: Loading processes per device. Default: chosen from the hardware.
            views: How many augmented views of a photo training goes round, keeping the frozen stages' output for each.
                `fresh` augments anew at every draw. Default: 7 for every 10 epochs, if most layers are frozen.
            cache_folder: Where resized photos and that output are kept. Default: the user's cache folder.
            cache_gigabytes: The most that is kept there, by all runs together. Default: 20.
            features: Numeric columns to learn from in place of photos, by name or by a pattern such as pixel_*.
        """
        super().__init__()
        require((table is None) != (folder is None), "data: give either `table` or `folder`.")
        require(tasks, "data.tasks is empty. Name a label column and its kind, such as `species: Multiclass`.")
        require(not folder or len(tasks) == 1, "data.folder gives one label per photo. For more tasks, use a table.")
        require(not (folder and group), "data.group names a column, so it needs a table.")
        require(not (folder and features), "data.features names columns, so it needs a table.")
        on_photos = [name for name, task in tasks.items() if task.reads_maps]
        require(not (features and on_photos), f"data.features gives no photos, which the tasks {on_photos} need.")
        require(batch_size > 0, f"data.batch_size must be 1 or more, but is {batch_size}.")
        require(not isinstance(views, int) or views > 0, f"data.views must be 1 or more, or `fresh`, but is {views}.")
        require(0 <= oversample_strength <= 1, "data.oversample_strength must be from 0 to 1.")
        require(
            val_share > 0 and test_share >= 0 and val_share + test_share < 1,
            "data.val_share must be above 0, and leave, with data.test_share, some rows for training.",
        )
        for name in oversample or []:
            require(name in tasks, f"data.oversample: there is no task {name!r}. {suggest(name, tasks)}")
        self.tasks = list(tasks.values())
        self.table, self.folder, self.image, self.root = table, folder, image, root
        self.split, self.group, self.split_from = split, group, split_from
        self.val_share, self.test_share, self.split_seed = val_share, test_share, split_seed
        self.size = (size, size) if isinstance(size, int) else size and (size[0], size[1])
        require(not self.size or min(self.size) > 0, f"data.size must be above 0, but is {size}.")
        require(not value_range or value_range[0] < value_range[1], "data.value_range must be [black, white], rising.")
        self.value_range = value_range and (value_range[0], value_range[1])
        self.missing, self.drop = names_from_config(missing or []), drop or []
        self.features, self.unit = features, "rows" if features else "photos"
        self.resize, self.augment = resize, None if features else augment
        self.oversample, self.oversample_strength = oversample or [], oversample_strength
        self.batch_size, self.workers = batch_size, (workers or 0) if features else workers
        self.views, self.cache = views, Cache(cache_folder, cache_gigabytes)
        self.shortcuts: dict[str, Shortcut] = {}  # by split
        self.seed = 0
        self.start = (0, 0)  # the epoch and step at which training picks up

    def read_rows(self, split_is_optional: bool = False) -> Rows:
        """The rows with the splits that the user gave, less the unusable ones if those are to be dropped."""
        rows = self._read(split_is_optional, problems := Problems())
        problems.refuse_if_any()
        if "unusable" not in self.drop:
            return rows
        survey = survey_rows(rows)
        _list_dropped(survey.fault_lines())
        return rows.take(survey.usable)

    def _read(self, split_is_optional: bool, problems: Problems) -> Rows:
        columns = [column for task in self.tasks for column in task.source_columns()]
        columns += filter(None, [self.group])
        read = partial(rows_from_table, image=self.image, root=self.root)
        if self.features:
            read = partial(rows_of_numbers, features=self.features, reserved=[*columns, self.split or "split"])
        if self.folder:
            rows = rows_from_class_folders(Path(self.folder), columns)
        elif isinstance(self.table, dict):
            rows = rows_from_tables(self.table, read, columns)
        else:
            rows = read(Path(str(self.table)))
            optional = split_is_optional or self.split == "split"
            with problems.noting():
                if self.split and (not optional or find_column(rows.cells, self.split)):
                    rows.splits = read_splits(rows.cells, self.split)
        for heading in filter(None, (find_column(rows.cells, column) for column in columns if self.missing)):
            rows.cells[heading] = rows.cells[heading].mask(as_names(rows.cells[heading]).isin(self.missing), "")
        return rows

    def examine(self, known: SplitRecord | None = None) -> Examination:
        """Read, check and split the data, and fit the tasks to the training rows, as far as its problems allow."""
        rows = self._read(False, problems := Problems())
        survey, dropped = survey_rows(rows, near_copies=True), []
        if "unusable" in self.drop and survey.usable.any():
            dropped += survey.fault_lines()
            rows, survey = rows.take(survey.usable), survey.take(survey.usable)
        if "leaked" in self.drop:
            leaked = leaked_rows(rows.splits, survey.copies)
            dropped += [f"{place}: its photo is also in another split." for place in rows.images.index[leaked]]
            rows, survey = rows.take(~leaked), survey.take(~leaked)
        with problems.noting():
            survey.require_usable("Replace them, remove their rows, or set `data.drop: [unusable]`.")

        strata, labels, fitted = {}, {}, []
        for task in self.tasks:
            with problems.noting():
                cells = cells_of(task, rows)
                with about_task(task.name):
                    strata[task.name], labels[task.name] = task.strata(cells), class_labels(task, cells)
        with problems.noting():
            classes, shares = (list(strata.values()), list(labels.values())), (self.val_share, self.test_share)
            assign_splits(rows, survey, self.group, *classes, *shares, self.split_seed, known)
        training = rows.splits <= TRAIN  # all of them, if the split has failed
        balanced = [strata[name][training] for name in self.oversample if name in strata]
        self.draws = expected_draws(balanced, training.sum(), self.oversample_strength)
        for task in (task for task in self.tasks if task.name in strata and training.any()):
            with problems.noting(), about_task(task.name):
                cells = cells_of(task, rows)
                labelled = (cells[training] != "").any(axis=None)
                require(labelled, "No training row has a label. Fill some in, or remove the task.")
                task.fit(cells[training])
                task.prepare_loss(task.encode(cells)[training], self.draws)
                fitted.append(task)
        return Examination(rows, survey, labels, fitted, dropped, problems)

    def load(self, preprocessing: Preprocessing, seed: int = 0, known: SplitRecord | None = None) -> Spec:
        """Get ready for training, or refuse with all of the data's problems."""
        found = self.examine(known)
        found.problems.refuse_if_any()
        _list_dropped(found.dropped)
        for finding in found.warnings():
            notice(str(finding))
        self.seed, self.record = seed, record_splits(found.survey.contents, found.rows.splits)
        self.use(self.spec_for(preprocessing, found), found.rows, found.survey.contents)
        return self.spec

    def spec_for(self, preprocessing: Preprocessing, found: Examination) -> Spec:
        """With the inputs' scale, from the training rows alone."""
        training, numbers = found.rows.splits <= TRAIN, found.rows.numbers
        value_range = self.value_range or found.survey.take(training).value_range()
        features = None if numbers is None else Features.of(numbers[training])
        return Spec(self.tasks, replace(preprocessing, value_range=value_range), features)

    def use(self, spec: Spec, rows: Rows, contents: np.ndarray) -> None:
        """Serve these rows, which already have their splits, for tasks that are already fitted."""
        self.spec, self.images, self.splits = spec, rows.images.reset_index(drop=True), rows.splits
        self.contents, targets = contents, []
        heading = self.group and find_column(rows.cells, self.group)
        self.groups = link_rows([group_names(rows.cells[heading])]) if heading else None
        by_task = [cells_of(task, rows) for task in spec.tasks]
        for task, cells in zip(spec.tasks, by_task, strict=True):
            with about_task(task.name):
                targets.append(task.encode(cells))
        self.photos: dict[str, Photos] = {}
        self.fingerprints: dict[str, str] = {}
        for index, name in enumerate(SPLIT_NAMES):
            if (chosen := rows.splits == index).any():
                own = [values[chosen] for values in targets]
                augment = self.augment if index == TRAIN else None
                readers = [
                    task.reader(cells[chosen], encoded)
                    for task, cells, encoded in zip(spec.tasks, by_task, own, strict=True)
                ]
                self.photos[name] = (
                    NumberRows(rows.take(chosen), own, spec.preprocessing)
                    if spec.features
                    else Photos(rows.paths[chosen], own, spec.preprocessing, augment, self.seed, readers)
                )
                content = b"".join(array.tobytes() for array in (contents[chosen], *own))
                self.fingerprints[name] = hashlib.sha256(content).hexdigest()[:16]

    def views_of(self, split: str, each: int = 1, draws: np.ndarray | None = None) -> Views:
        return Views(self.contents, self.splits == SPLIT_NAMES.index(split), each, draws)

    def on_after_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        shortcut = self.trainer and self.shortcuts.get("train" if self.trainer.training else "val")
        return batch._replace(images=shortcut(batch.images)) if shortcut else batch

    def loader(self, split: str) -> DataLoader[Batch]:
        assert self.trainer is not None
        photos, trainer = copy.copy(self.photos[split]), self.trainer
        if split in self.shortcuts:
            photos.stored = self.shortcuts[split].stored
        if trainer.state.fn == "fit" and not self.features:  # otherwise each photo is read only once
            photos.pixels = PixelCache(self.cache, self.views_of(split), photos.preprocessing)
        plan = (len(photos), self.batch_size, trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches)
        sampler = StepSampler(*plan, self.draws, self.seed, self.start) if split == "train" else StepSampler(*plan)
        return make_loader(photos, sampler, trainer, self.workers)

    def train_dataloader(self) -> DataLoader[Batch]:
        return self.loader("train")

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.loader("val")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.loader("test")


def survey_rows(rows: Rows, near_copies: bool = False) -> Survey:
    return examine_photos(rows.paths, near_copies) if rows.hashes is None else survey_numbers(rows.hashes)


def cells_of(task: Task, rows: Rows) -> pd.DataFrame:
    cells = select_columns(rows.cells, task.source_columns(), f"Task {task.name!r}")
    with about_task(task.name):
        return task.with_files(cells, Files(rows.paths, rows.locate, partial(find_column, rows.cells)))


def _list_dropped(lines: list[str]) -> None:
    if lines:
        notice("\n  ".join([f"`data.drop` leaves out these {len(lines):,} rows:", *lines]))
