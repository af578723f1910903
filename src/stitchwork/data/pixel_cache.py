"""Photos that are decoded and resized once."""

from dataclasses import asdict

import numpy as np
import PIL
import torch
from torch import Tensor

from stitchwork.data.cache import Cache
from stitchwork.data.views import Views
from stitchwork.images.preprocessing import Preprocessing


class PixelCache:
    def __init__(self, cache: Cache, places: Views, preprocessing: Preprocessing) -> None:
        self.places, self.preprocessing, self.shape = places, preprocessing, (*preprocessing.size, 3)
        key = ["pixels", places.key, asdict(preprocessing), PIL.__version__]
        self.records = cache.open(key, places.total, int(np.prod(self.shape)))

    def load(self, row: int, path: str) -> Tensor:
        """Exactly what `Preprocessing.load` gives."""
        slot, record = self.places.slot(row), np.empty(self.records.size, np.uint8)
        if self.records.read(slot, record):
            return torch.from_numpy(record.reshape(self.shape)).permute(2, 0, 1)
        image = self.preprocessing.load(path)
        self.records.write(slot, image.permute(1, 2, 0).flatten().numpy())
        return image
