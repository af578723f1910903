"""From a file to the pixels that the network takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from stitchwork.images.read import read_image

ResizeRule = Literal["stretch", "pad", "crop"]


@dataclass(frozen=True)
class Preprocessing:
    """Travels in the checkpoint. The network applies `mean` and `std` itself, to pixels scaled to 0–1."""

    size: tuple[int, int]  # height, width
    resize: ResizeRule
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def fill(self) -> tuple[int, ...]:
        """The colour that normalises to zero."""
        return tuple(round(255 * channel) for channel in self.mean)

    def load(self, path: str | Path) -> Tensor:
        """The photo as uint8, shaped (3, height, width)."""
        return pil_to_tensor(self.fit(read_image(path, at_least=max(self.size))))

    def fit(self, image: Image.Image) -> Image.Image:
        size, method = self.size[::-1], Image.Resampling[self.interpolation.upper()]
        if self.resize == "crop":
            return ImageOps.fit(image, size, method)
        if self.resize == "pad":
            return ImageOps.pad(image, size, method, color=self.fill)
        return image.resize(size, method)
