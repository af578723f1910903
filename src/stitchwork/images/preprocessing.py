"""From a file to the pixels that the network takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from stitchwork.images.deep import ValueRange
from stitchwork.images.read import read_image
from stitchwork.images.view import View

ResizeRule = Literal["stretch", "pad", "crop"]


@dataclass(frozen=True)
class Preprocessing:
    """Travels in the checkpoint. The network applies `mean` and `std` itself, to pixels scaled to 0–1."""

    size: tuple[int, int]  # height, width
    resize: ResizeRule
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    value_range: ValueRange | None = None  # black and white in photos of more than 8 bits

    @property
    def fill(self) -> tuple[int, ...]:
        """The colour that normalises to zero."""
        return tuple(round(255 * channel) for channel in self.mean)

    def load(self, path: str | Path) -> Tensor:
        """The photo as uint8, shaped (3, height, width)."""
        return pil_to_tensor(self.fit(read_image(path, max(self.size), self.value_range)))

    def fit(self, image: Image.Image) -> Image.Image:
        size, method = self.size[::-1], Image.Resampling[self.interpolation.upper()]
        if self.resize == "crop":
            return ImageOps.fit(image, size, method)
        if self.resize == "pad":
            # Not ImageOps.pad, which fails on a strip so thin that a side rounds to nothing.
            inner = image.resize(self._contained((image.height, image.width))[::-1], method)
            padded = Image.new("RGB", size, self.fill)
            padded.paste(inner, ((size[0] - inner.width) // 2, (size[1] - inner.height) // 2))
            return padded
        return image.resize(size, method)

    def view(self, photo_size: tuple[int, int]) -> View:
        """Where `fit` puts a photo of that height and width."""
        if self.resize == "stretch":
            return View()
        size = np.array(self.size)
        if self.resize == "pad":
            inner = np.array(self._contained(photo_size))
            start = -((size - inner) // 2)
        else:
            inner = np.array(photo_size) * (size / photo_size).max()
            start = (inner - size) / 2
        return View.of_box(*(start / inner)[::-1], *((start + size) / inner)[::-1])

    def _contained(self, photo_size: tuple[int, int]) -> tuple[int, int]:
        height, width = photo_size
        scale = min(self.size[0] / height, self.size[1] / width)
        return max(1, round(height * scale)), max(1, round(width * scale))
