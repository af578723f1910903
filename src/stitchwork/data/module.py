"""The DataModule: serving the examined rows to Lightning."""

import copy
import hashlib
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import lightning as L
import numpy as np
from torch.utils.data import DataLoader

from stitchwork.data.assignment import SplitRecord, group_names, record_splits
from stitchwork.data.cache import Records
from stitchwork.data.dataset import Batch, Photos
from stitchwork.data.examination import Examination, cells_of, examine_rows, read_source, survey_rows
from stitchwork.data.features import Features
from stitchwork.data.loading import make_loader
from stitchwork.data.number_rows import NumberRows
from stitchwork.data.pixel_cache import PixelCache
from stitchwork.data.sampler import StepSampler
from stitchwork.data.settings import DataSettings
from stitchwork.data.sources import Rows
from stitchwork.data.spec import Spec, about_task
from stitchwork.data.splits import SPLIT_NAMES, TRAIN, link_rows
from stitchwork.data.table import find_column
from stitchwork.data.views import Views
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.problems import Problems, notice


class Shortcut(Protocol):
    """Turns a batch's photos into the frozen stages' output."""

    stored: tuple[Views, Records] | None

    def __call__(self, images: Any) -> Any: ...


class ImageData(DataSettings, L.LightningDataModule):
    """Photos with a table of labels, or in class folders."""

    seed = 0
    start = (0, 0)  # the epoch and step at which training picks up

    @cached_property
    def shortcuts(self) -> dict[str, Shortcut]:
        """By split."""
        return {}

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
        return read_source(self, split_is_optional, problems)

    def examine(self, known: SplitRecord | None = None) -> Examination:
        """Read, check and split the data, and fit the tasks to the training rows."""
        rows = self._read(False, problems := Problems())
        return examine_rows(self, rows, known, problems)

    def load(self, preprocessing: Preprocessing, seed: int = 0, known: SplitRecord | None = None) -> Spec:
        """Get ready for training, or refuse with all of the data's problems."""
        found = self.examine(known)
        found.problems.refuse_if_any()
        _list_dropped(found.dropped)
        for finding in found.warnings():
            notice(str(finding))
        self.seed, self.draws = seed, found.draws
        self.record = record_splits(found.survey.contents, found.rows.splits)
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


def _list_dropped(lines: list[str]) -> None:
    if lines:
        notice("\n  ".join([f"`data.drop` leaves out these {len(lines):,} rows:", *lines]))
