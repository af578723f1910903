"""Loading one rank's part of a step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor
from torch.utils.data import Dataset

from stitchwork.data.augment import Augment
from stitchwork.data.sampler import Part
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.tasks.base import labelled_rows

PADDING = -1


class Batch(NamedTuple):
    images: Tensor  # uint8 (rows, 3, height, width)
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
    ) -> None:
        self.paths = pa.array(paths)
        self.labelled = np.array([labelled_rows(own) for own in targets], dtype=bool).reshape(-1, len(paths)).T
        self.targets = [own.copy() for own in targets]
        for own, labelled in zip(self.targets, self.labelled.T, strict=True):
            own[~labelled] = 0
        self.preprocessing = augment.source(preprocessing) if augment else preprocessing
        self.augment, self.seed = augment.build(preprocessing) if augment else None, seed

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, part: Part) -> Batch:
        # A rank with no rows must still take part in the step, so it runs two of them, marked as unlabelled.
        real = part.stop > part.start
        places = np.arange(part.start, part.stop) if real else np.array([0, len(part.step_rows) - 1])
        rows = part.step_rows[places]
        images = [
            self._image(row, part.epoch, part.first_draw + at) for row, at in zip(rows, places.tolist(), strict=True)
        ]
        return Batch(
            torch.stack(images),
            [torch.from_numpy(own[rows]) for own in self.targets],
            torch.from_numpy(self.labelled[rows] & real),
            tuple(self.labelled[part.step_rows].sum(axis=0).tolist()),
            len(part.step_rows),
            torch.from_numpy(rows if real else np.full_like(rows, PADDING)),
        )

    def _image(self, row: int, epoch: int, draw: int) -> Tensor:
        image = self.preprocessing.load(self.paths[row].as_py())
        if self.augment is None:
            return image
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.seed, epoch, draw))
            return self.augment(image)
