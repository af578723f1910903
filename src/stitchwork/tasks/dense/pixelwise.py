"""What the tasks with a value for each pixel share."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample

from stitchwork.errors import StitchworkError, require
from stitchwork.files import atomic_write, plain_file_name
from stitchwork.images.view import View, pixel_centres
from stitchwork.tasks.base import Files, Rescore, SaveCell, Size
from stitchwork.tasks.dense.base import DenseTask, Label, Load, label_cells, refuse_labels
from stitchwork.tasks.dense.decoder import PixelDecoder, check_width, resized
from stitchwork.tasks.dense.pixel_files import Pixels, read_pixels
from stitchwork.tasks.dense.survey import describe_files, file_digest, photo_frames

VALUES_AT_ONCE = 2**24
FROM_TABLE = "Paths start from the table's folder, or from `data.root`."
TINT = 0.6


class PixelTask(DenseTask, ABC):
    """Each label is a file. Targets are zero at pixels with no label, and a split's figures come from sums."""

    with_intervals: ClassVar[tuple[str, ...]]

    def __init__(self, files: str | None = None, width: int = 96, **kwargs: Any) -> None:
        """
        Args:
            files: Instead of a column, a pattern such as "masks/{image:stem}.png". Rows with no file are unlabelled.
            width: The decoder's channels.
        """
        super().__init__(**kwargs)
        require(files is None or "{" in files, f'files must be a pattern such as "masks/{{id}}.png", not {files!r}.')
        check_width(width)
        self.files = files
        self.width = width

    @staticmethod
    @abstractmethod
    def inspect(pixels: Pixels) -> dict[str, Any]:
        """What `learn` and `fault` need to know of a file, as JSON data. It is cached, so no setting may enter."""

    @abstractmethod
    def blank(self, size: Size) -> np.ndarray:
        """The target of an unlabelled row."""

    @abstractmethod
    def target(self, pixels: Pixels, view: View, size: Size) -> np.ndarray:
        """The file's values in the network's input, with the pixels' two axes last."""

    @abstractmethod
    def sums(self, outputs: Tensor, target: Tensor) -> Tensor:
        """What one row adds to the figures, from outputs of its target's size."""

    @abstractmethod
    def figures(self, sums: np.ndarray) -> dict[str, float]:
        """The metrics, from the total of some rows' `sums`."""

    @abstractmethod
    def as_target(self, outputs: Tensor) -> Tensor:
        """One row's prediction in the form of a target."""

    @abstractmethod
    def as_label(self, target: np.ndarray) -> np.ndarray:
        """A target in the form that users get, with the pixels' two axes first."""

    @abstractmethod
    def colours(self, target: Tensor, truth: Tensor) -> Tensor:
        """A target as RGB of 0–255, shaped (3, height, width), on the scale of `truth`."""

    def source_columns(self) -> list[str]:
        return re.findall(r"\{([^{}:]+)", self.files) if self.files else super().source_columns()

    def with_files(self, cells: pd.DataFrame, files: Files) -> pd.DataFrame:
        paths = files.locate(self.files or self.source_columns()[0])
        if self.files:
            paths = paths.where(np.fromiter(map(os.path.isfile, paths), bool, len(paths)), "")
            _refuse_namesakes(paths, files.photos)
        return label_cells(paths, files.photos)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        require(not self.files or (cells["label"] != "").any(), f"files: {self.files} leads to no file. {FROM_TABLE}")
        return super().strata(cells)

    def labels(self, cells: pd.DataFrame) -> list[Label]:
        found = describe_files(self.inspect.__qualname__, cells["label"].tolist(), self._describe)
        faults = [f"{at}: {own}" for at, own in zip(cells.index, found, strict=True) if isinstance(own, Exception)]
        refuse_labels(faults, len(cells))
        labels = []
        for (digest, size, orientation, contents), frame in zip(found, photo_frames(cells), strict=True):
            photo_size, photo_orientation = frame or (size, 1)
            labels.append(Label(digest, tuple(size), tuple(photo_size), photo_orientation, orientation, contents))
        return labels

    def _describe(self, path: str) -> list[Any]:
        pixels = read_pixels(path)
        try:
            return [file_digest(path), pixels.values.shape[:2], pixels.orientation, self.inspect(pixels)]
        except StitchworkError as error:
            raise StitchworkError(f"{path} {error}") from error

    def loader(self, cells: pd.DataFrame) -> Load:
        return partial(self._load, pa.array(cells["label"]))

    def _load(self, paths: pa.Array, row: int, view: View | None, size: Size) -> Tensor:
        target = self.target(read_pixels(paths[row].as_py()), view, size) if view else self.blank(size)
        return torch.from_numpy(target)

    def decoder(self, channels: Sequence[int], size: Size) -> nn.Module:
        return PixelDecoder(channels, size, self.width, len(self.outputs))

    def at_input_size(self, outputs: Tensor, size: Size) -> Tensor:
        return resized(outputs, size)

    def summarise(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        rows = []
        for own, target in zip(outputs, targets, strict=True):  # one at a time, as all classes at all pixels are large
            own = resized(own[None].contiguous(), target.shape[-2:])
            rows.append(torch.cat([self.loss(own, target[None]), self.sums(own[0], target)]).float())
        return torch.stack(rows), torch.zeros(len(rows), 0)

    def figures_of(self, outputs: Tensor) -> dict[str, float]:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.figures(outputs.numpy()[:, 1:].sum(axis=0, dtype=np.float64))

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        figures = self.figures_of(outputs)
        return {**figures, "score": float(np.nan_to_num(figures["score"]))}

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        def rescore(name: str, rows: np.ndarray) -> float:
            return self.figures_of(outputs[rows])[name]

        return {name: partial(rescore, name) for name in self.with_intervals}

    def with_mirrored(self, outputs: Tensor, mirrored: Tensor) -> Tensor:
        return (outputs + mirrored.flip(-1)) / 2

    def overlays(self, image: Tensor, target: Tensor, outputs: Tensor | None = None) -> list[Tensor]:
        shown = [target] if outputs is None else [target, self.as_target(resized(outputs[None], image.shape[1:])[0])]
        return [
            image.where(
                ~own.reshape(-1, *image.shape[1:]).bool().any(dim=0),
                ((1 - TINT) * image.float().mean(dim=0) + TINT * self.colours(own, target)).to(torch.uint8),
            )
            for own in shown
        ]

    def on_photo(self, outputs: Tensor, view: View, size: Size) -> np.ndarray:
        (across, _, left), (_, down, top), _ = view.matrix
        x, y = across * pixel_centres(size[1]) + left, down * pixel_centres(size[0]) + top
        bands = []
        for band in np.array_split(y, min(len(y), 1 + len(outputs) * size[0] * size[1] // VALUES_AT_ONCE)):
            grid = torch.from_numpy(2 * np.stack(np.meshgrid(x, band), axis=-1) - 1).to(outputs.dtype)
            sampled = grid_sample(outputs[None], grid[None], padding_mode="border", align_corners=False)[0]
            seen = (grid.abs() <= 1).all(dim=-1)  # `resize: crop` leaves the sides out
            bands.append(self.as_label((self.as_target(sampled) * seen).numpy()))
        return np.concatenate(bands)

    @contextmanager
    def saving(self, stem: Path) -> Iterator[SaveCell]:
        taken: set[str] = set()

        def save(name: str, size: Size, packed: tuple[str, bytes]) -> str:
            steps = [plain_file_name(step) for step in re.split(r"[/\\]", name) if step.strip(".")]
            relative = first = os.path.splitext("/".join(steps))[0]  # noqa: PTH122
            while relative.casefold() in taken:  # such as a.jpg beside a.png
                relative = f"{first}-{len(taken)}" if relative == first else f"{relative}-"
            taken.add(relative.casefold())
            with atomic_write(stem / (relative + packed[0])) as file:
                file.write(packed[1])
            return f"{stem.name}/{relative}{packed[0]}"

        yield save


def _refuse_namesakes(paths: pd.Series, photos: pd.Series) -> None:
    """A file that is named after its photo belongs to one. Others, such as a fixed camera's, may be shared."""
    owners: dict[str, str] = {}
    for path, photo in zip(paths, photos, strict=True):
        if path and photo and (owner := owners.setdefault(path, photo)) != photo:
            stem = Path(photo).stem
            require(
                stem != Path(owner).stem or stem not in Path(path).stem,
                f"files: {owner} and {photo} both lead to {path}. "
                "Put their folders in the pattern, or name each row's file in a column.",
            )


def mean_where(known: Tensor, values: Tensor) -> Tensor:
    """For each row, the mean over its known pixels."""
    return (values * known).sum(dim=(1, 2)) / known.sum(dim=(1, 2))
