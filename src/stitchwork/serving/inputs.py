"""What `predict` labels: finding its rows, and loading them step by step."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.data.dataset import Photos
from stitchwork.data.number_rows import NumberRows
from stitchwork.data.sampler import Part
from stitchwork.data.sources import Rows, rows_from_folder, rows_from_table, rows_of_numbers
from stitchwork.data.spec import Spec
from stitchwork.data.table import require_path
from stitchwork.errors import StitchworkError, require
from stitchwork.images.read import SUFFIXES
from stitchwork.serving.predictor import load_photo
from stitchwork.tasks.base import Size
from stitchwork.threads import in_threads


def read_rows(source: Path, spec: Spec, image: str, root: str | None) -> Rows:
    """`image` and `root` say where a table's photos are, as in a config."""
    require_path(source, "--input")
    if spec.features:
        require(not source.is_dir(), f"--input: {source} is a folder, but this model takes a table of numbers.")
        return rows_of_numbers(source, spec.features.columns)
    if source.is_dir():
        return rows_from_folder(source)
    if source.suffix.lower() in SUFFIXES:
        names = pd.Series([str(source)], index=["--input"], dtype="str")
        return Rows(pd.DataFrame(index=names.index), names, names, np.zeros(1, dtype=int))
    return rows_from_table(source, image, root)


class Loaded(NamedTuple):
    """One rank's part of a step. If it has no rows, `inputs` holds stand-ins."""

    inputs: Tensor
    rows: list[int]
    errors: list[str | None]
    sizes: list[Size | None]


def dataset(rows: Rows, spec: Spec) -> Photos:
    """One whose items are `Loaded`."""
    return _Numbers(rows, [], spec.preprocessing) if spec.features else _AnyPhotos(rows, spec)


class _Numbers(NumberRows):
    def __getitem__(self, part: Part) -> Loaded:  # type: ignore[override]
        rows = part.step_rows[part.start : part.stop].tolist()
        return Loaded(super().__getitem__(part).images, rows, [None] * len(rows), [None] * len(rows))


class _AnyPhotos(Photos):
    """Gives a blank and the reason for a photo that cannot be read."""

    def __init__(self, rows: Rows, spec: Spec) -> None:
        super().__init__(rows.paths, [], spec.preprocessing)
        self.spec = spec

    def __getitem__(self, part: Part) -> Loaded:  # type: ignore[override]
        rows = part.step_rows[part.start : part.stop].tolist()
        images = np.zeros((max(len(rows), 1), *self.preprocessing.size, 3), np.uint8)
        loaded = Loaded(torch.from_numpy(images).permute(0, 3, 1, 2), rows, [None] * len(rows), [None] * len(rows))

        def load(place: int) -> None:
            try:
                require(path := self.paths[rows[place]].as_py(), "No image is named.")
                pixels, loaded.sizes[place] = load_photo(path, self.spec)
                images[place] = pixels.permute(1, 2, 0)
            except StitchworkError as error:
                loaded.errors[place] = str(error)

        in_threads(load, range(len(rows)))
        return loaded
