"""A trained model, for use from Python."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from stitchwork.data.spec import Spec
from stitchwork.errors import StitchworkError, require
from stitchwork.images.colour import to_srgb
from stitchwork.images.deep import deep_values, extremes, range_holding, to_8_bits
from stitchwork.images.read import DECODER_ERRORS, photo_frame
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.fusing import fuse
from stitchwork.models.loading import model_from_checkpoint
from stitchwork.registry import import_plugins
from stitchwork.tasks.base import Size, Task

Photo = str | Path | Image.Image | np.ndarray | Tensor

PHOTOS_AT_ONCE, NUMBER_ROWS_AT_ONCE = 32, 4096


class Predictor:
    """`Predictor("runs/latest/best.ckpt").predict(["a.jpg", "b.jpg"])` gives the columns of the `predict` command."""

    def __init__(self, ckpt_path: str | Path, device: str | torch.device = "cpu", plugins: Sequence[str] = ()) -> None:
        import_plugins(plugins)
        checkpoint, device = read_checkpoint(ckpt_path), "cuda" if device == "gpu" else device
        try:
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:
            raise StitchworkError(f"device: {device!r} is not available here. Try 'cpu'.") from error
        self.data_settings: dict[str, Any] = checkpoint[KEY]["config"]["data"]
        self.model = model_from_checkpoint(checkpoint).eval().to(device, memory_format=torch.channels_last)
        for tower in (self.model.trunk, *self.model.towers):
            fuse(tower)
        self.tasks, self.preprocessing = self.model.spec.tasks, self.model.spec.preprocessing
        self.features = self.model.spec.features
        self.name_column = "row" if self.features else "image"

    def predict(
        self,
        photos: Photo | Iterable[Photo],
        probabilities: bool = False,
        flip: bool = False,
        batch_size: int | None = None,
    ) -> pd.DataFrame:
        """One row per photo, in order. Masks, depths and normals come as arrays, and boxes as lists.

        Args:
            photos: One or several paths, PIL images, or RGB arrays of uint8 shaped (height, width, 3).
                For a model of `data.features`, a DataFrame with those columns or an array in their order.
            probabilities: Add a column for each class.
            flip: Average over each photo and its mirror image.
            batch_size: Rows at a time. It changes only the speed.
        """
        if batch_size is None:
            batch_size = NUMBER_ROWS_AT_ONCE if self.features else PHOTOS_AT_ONCE
        require(batch_size > 0, f"batch_size must be 1 or more, but is {batch_size}.")
        if flip:
            self.require_flip_invariance()
        if self.features:
            slices = torch.tensor(self.features.take(photos)).split(batch_size)
            outputs = [torch.cat(own) for own in zip(*map(self.outputs, slices), strict=True)]
            return pd.DataFrame(self.columns(outputs, probabilities))
        require(
            isinstance(photos, Photo | Iterable) and not isinstance(photos, bytes | pd.DataFrame),
            f"Cannot predict on a {type(photos).__name__}. Give paths, PIL images or arrays.",
        )
        stacked = isinstance(photos, np.ndarray | Tensor) and (photos.ndim == 4 or photos.dtype == object)
        waiting: Any = iter([photos] if isinstance(photos, Photo) and not stacked else photos)  # type: ignore[arg-type]
        parts = []
        while chunk := list(islice(waiting, batch_size)):
            images, sizes = zip(*map(self._pixels, chunk), strict=True)
            outputs = self.on_photos(self.outputs(torch.stack(images), flip), sizes)
            parts.append(pd.DataFrame(self.columns(outputs, probabilities)))
        require(parts, "There are no photos to predict on.")
        return pd.concat(parts, ignore_index=True)

    __call__ = predict

    def require_flip_invariance(self) -> None:
        require(not self.features, "flip: this model takes numbers, which have no mirror image. Predict without it.")
        require(
            (self.data_settings["augment"] or {}).get("horizontal_flip"),
            "flip: this model was trained without `horizontal_flip`, so a mirror image may have other labels. "
            "Predict without it.",
        )

    @torch.no_grad()
    def outputs(self, images: Tensor, flip: bool = False) -> list[Tensor]:
        """Each task's raw outputs on the CPU, from uint8 pixels shaped (rows, 3, height, width)."""
        images = images.to(self.model.device)
        outputs = self.model.infer(images)
        if flip:
            pairs = zip(self.tasks, outputs, self.model.infer(images.flip(-1)), strict=True)
            outputs = [task.with_mirrored(own, mirrored) for task, own, mirrored in pairs]
        return [own.cpu() for own in outputs]

    def on_photos(self, outputs: Sequence[Tensor], sizes: Sequence[Size | None]) -> list[Any]:
        """The same, but a task whose predictions lie on the photos gets them one by one, at the photos' own sizes."""

        def placed(task: Task, own: Tensor) -> Iterator[Any]:
            for row, size in zip(own, sizes, strict=True):
                yield size and task.on_photo(row, self.preprocessing.view(size), size)

        return [placed(task, own) if task.reads_maps else own for task, own in zip(self.tasks, outputs, strict=True)]

    def columns(self, outputs: Sequence[Any], probabilities: bool = False) -> dict[str, Any]:
        """Predictions by heading. A heading that is taken, by a task's name above all, gets its task's in front."""
        columns: dict[str, Any] = {}
        for task, own in zip(self.tasks, outputs, strict=True):
            taken = {self.name_column, "error", *(other.name for other in self.tasks if other is not task)}
            decoded = {task.name: list(own)} if task.reads_maps else task.decode(own)
            for part in (decoded, task.probability_columns(own) if probabilities else {}):
                for heading, values in part.items():
                    name = f"{task.name}/{heading}" if heading in taken or heading in columns else heading
                    columns[name] = values.numpy() if isinstance(values, Tensor) else values
        return columns

    def _pixels(self, photo: Photo) -> tuple[Tensor, Size | None]:
        if isinstance(photo, str | Path):
            return load_photo(photo, self.model.spec)
        try:
            image = ImageOps.exif_transpose(photo) if isinstance(photo, Image.Image) else photo_from_array(photo)
        except DECODER_ERRORS as error:  # PIL decodes only now
            raise StitchworkError(f"{getattr(photo, 'filename', '') or 'A photo'} cannot be read ({error}).") from error
        if (values := deep_values(image, "", deep_colour=False)) is not None:
            image = to_8_bits(image, values, self.preprocessing.value_range or range_holding(*extremes(values)))
        return pil_to_tensor(self.preprocessing.fit(to_srgb(image))), (image.height, image.width)


def load_photo(path: str | Path, spec: Spec) -> tuple[Tensor, Size | None]:
    """The network's input, and the upright photo's size if any task needs it."""
    pixels = spec.preprocessing.load(path)
    return pixels, photo_frame(path)[0] if any(task.reads_maps for task in spec.tasks) else None


def photo_from_array(photo: np.ndarray | Tensor) -> Image.Image:
    """Floats are refused: their scale, and any normalisation already applied, could only be guessed."""
    array = photo.numpy(force=True) if isinstance(photo, Tensor) else np.asarray(photo)
    if array.ndim == 3 and len(array) in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    grey = array.ndim == 2 and array.dtype in (np.uint8, np.uint16)
    if not array.size or not (grey or (array.ndim == 3 and array.shape[2] in (3, 4) and array.dtype == np.uint8)):
        raise StitchworkError(
            f"Cannot read {array.dtype} of shape {array.shape} as a photo. "
            "Give a path, a PIL image, or uint8 RGB from 0 to 255 shaped (height, width, 3)."
        )
    return Image.fromarray(array)
