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


def survey_numbers(hashes: pd.Series) -> Survey:
    contents = hashes.to_numpy()
    return Survey(contents, contents, np.full((len(hashes), 2), np.nan), pd.Series("", hashes.index, dtype="str"))
