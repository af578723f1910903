"""Loading one rank's part of a step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor
from torch.utils.data import Dataset

from stitchwork.data.augment import Augment
from stitchwork.data.cache import Records
from stitchwork.data.pixel_cache import PixelCache
from stitchwork.data.sampler import Part
from stitchwork.data.tracked_augment import augment_tracked
from stitchwork.data.views import Views
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.images.view import View
from stitchwork.tasks.base import ReadTarget, labelled_rows
from stitchwork.threads import in_threads

PADDING = -1


class PartlyStored(NamedTuple):
    """The frozen stages' output where the cache has it, and photos for the rest."""

    records: Tensor  # uint8 (rows, bytes)
    missing: dict[int, int]  # the cache's slot for each row that it lacks
    images: Tensor | None


class Batch(NamedTuple):
    images: Any  # uint8 (rows, 3, height, width), or what the frozen stages make of that; a model takes either
    targets: list[Tensor]  # one per task; zero in unlabelled rows
    labelled: Tensor  # bool (rows, tasks)
    step_counts: tuple[int, ...]  # each task's labelled rows in the whole optimiser step
    step_size: int
    rows: Tensor  # positions in the data set, or PADDING for the stand-in that fills an empty part


def derive_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


class Photos(Dataset[Batch]):
    """Holds only flat arrays, which forked workers share rather than copy."""

    def __init__(
        self,
        paths: pd.Series,
        targets: Sequence[np.ndarray],
        preprocessing: Preprocessing,
        augment: Augment | None = None,
        seed: int = 0,
        readers: Sequence[ReadTarget | None] = (),
    ) -> None:
        self.pixels: PixelCache | None = None
        self.stored: tuple[Views, Records] | None = None
        self.paths = pa.array(paths)
        self.labelled = np.array([labelled_rows(own) for own in targets], dtype=bool).reshape(-1, len(paths)).T
        self.targets = [own.copy() for own in targets]
        for own, labelled in zip(self.targets, self.labelled.T, strict=True):
            own[~labelled] = 0
        self.preprocessing = augment.source(preprocessing) if augment else preprocessing
        self.readers, self.size = {task: read for task, read in enumerate(readers) if read}, preprocessing.size
        self.augment, self.seed = augment.build(preprocessing, not self.readers) if augment else None, seed

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, part: Part) -> Batch:
        # A rank with no rows must still take part in the step, so it runs two of them, marked as unlabelled.
        real = part.stop > part.start
        places = np.arange(part.start, part.stop) if real else np.array([0, len(part.step_rows) - 1])
        rows = part.step_rows[places]
        if self.stored:  # never with labels on the photo, so nothing has to follow its moves
            images: Any = self._partly_stored(*self.stored, rows, part.visits[places])  # type: ignore[index]
            moves: list[View] = []
        else:
            images, moves = self._images(
                rows, [(self.seed, part.epoch, part.first_draw + at) for at in places.tolist()]
            )
        return Batch(
            images,
            [self.targets_of(task, rows, moves) for task in range(len(self.targets))],
            torch.from_numpy(self.labelled[rows] & real),
            tuple(self.labelled[part.step_rows].sum(axis=0).tolist()),
            len(part.step_rows),
            torch.from_numpy(rows if real else np.full_like(rows, PADDING)),
        )

    def targets_of(self, task: int, rows: np.ndarray, moves: Sequence[View] = ()) -> Tensor:
        """`moves` says what augmentation has done to each row's photo."""
        if task not in self.readers:
            return torch.from_numpy(self.targets[task][rows])

        def read(place: int) -> Tensor:
            move = moves[place] if moves else View()
            return self.readers[task](rows[place], lambda size: self.preprocessing.view(size).then(move), self.size)

        return torch.stack(in_threads(read, range(len(rows))))

    def _partly_stored(self, views: Views, records: Records, rows: np.ndarray, visits: np.ndarray) -> PartlyStored:
        found = np.empty((len(rows), records.size), np.uint8)
        slots = map(views.slot, rows, visits)
        missing = {place: slot for place, slot in enumerate(slots) if not records.read(slot, found[place])}
        seeds = [views.seed_keys(rows[place], visits[place]) for place in missing]
        images = self._images(rows[list(missing)], seeds)[0] if missing else None
        return PartlyStored(torch.from_numpy(found), missing, images)

    def _images(self, rows: np.ndarray, seed_keys: Sequence[tuple[int, ...]]) -> tuple[Tensor, list[View]]:
        images, moves = in_threads(self._read, rows.tolist()), []
        if self.augment:
            with torch.random.fork_rng(devices=[]):
                for place, keys in enumerate(seed_keys):
                    torch.default_generator.manual_seed(derive_seed(*keys))
                    if self.readers:
                        images[place], move = augment_tracked(self.augment, images[place])
                        moves.append(move)
                    else:
                        images[place] = self.augment(images[place])
        return torch.stack(images), moves

    def _read(self, row: int) -> Tensor:
        path = self.paths[row].as_py()
        return self.pixels.load(row, path) if self.pixels else self.preprocessing.load(path)
