"""Serving and identifying rows of numbers as photos are served and identified."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.data.dataset import Photos
from stitchwork.data.sources import Rows
from stitchwork.data.survey import Survey
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.images.view import View


class NumberRows(Photos):
    def __init__(self, rows: Rows, targets: Sequence[np.ndarray], unused: Preprocessing) -> None:
        super().__init__(rows.paths, targets, unused)
        assert rows.numbers is not None
        self.numbers = np.ascontiguousarray(rows.numbers)

    def _images(self, rows: np.ndarray, seed_keys: Sequence[tuple[int, ...]]) -> tuple[Tensor, list[View]]:
        return torch.from_numpy(self.numbers[rows]), []


def survey_numbers(numbers: pd.DataFrame) -> Survey:
    """Equal rows are not copies: with few columns, different things often have the same numbers."""
    hashes = pd.util.hash_pandas_object(numbers, index=False).reset_index(drop=True)
    told_apart = pd.DataFrame({"hash": hashes, "earlier": hashes.groupby(hashes).cumcount()})
    contents = pd.util.hash_pandas_object(told_apart, index=False).to_numpy().view(np.int64)
    return Survey(contents, contents, np.full((len(numbers), 2), np.nan), pd.Series("", numbers.index, dtype="str"))
