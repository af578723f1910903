"""What the tasks whose labels lie on the photo share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from stitchwork.errors import abridge, require
from stitchwork.images.view import View
from stitchwork.tasks.base import WORST_SHARE, ReadTarget, Size, Task

Load = Callable[[int, View | None, Size], Tensor]
ASK_FRAME = "Set `drawn_on: upright` if it matches the photo as viewers show it, or else `drawn_on: stored`."


class Label(NamedTuple):
    """What is known of one row's label without reading it again."""

    digest: int
    size: Size  # of the picture that it was drawn on
    photo_size: Size  # upright
    photo_orientation: int
    own_orientation: int  # its file's EXIF orientation, which reading it applies
    contents: dict[str, Any]  # what the task notes about it


class DenseTask(Task, ABC):
    """Labels are read row by row, and moved to where the photo lies in the network's input.

    `cells` have the columns `label` and `photo`. `encode` gives only a description of each label, and the targets
    of a batch come from `reader`. Scoring keeps a few numbers per row, of which the first is its loss.
    """

    reads_maps = True

    def __init__(
        self, drawn_on: Literal["upright", "stored"] | None = None, rescale: bool = False, **kwargs: Any
    ) -> None:
        """
        Args:
            drawn_on: Whether labels fit photos with an EXIF orientation as shown or as stored. Default: by their size.
            rescale: Accept labels that were drawn on a larger or smaller copy of the photo.
        """
        super().__init__(**kwargs)
        self.drawn_on = drawn_on
        self.rescale = rescale

    @abstractmethod
    def labels(self, cells: pd.DataFrame) -> list[Label]:
        """One for each of these rows, which are all labelled. Refuses those that cannot be read."""

    @abstractmethod
    def learn(self, labels: list[Label]) -> None:
        """Learn what is still unset from the training rows' labels."""

    def fault(self, label: Label) -> str | None:
        """Why the fitted task cannot use a label, to follow its file's name."""
        return None

    def refuse_mixtures(self, labels: list[Label]) -> None:
        """Refuse labels that could each be used, but not together."""

    def classes_in(self, label: Label) -> list[str]:
        return []

    @abstractmethod
    def loader(self, cells: pd.DataFrame) -> Load:
        """Gives a row's target from a view of the picture that its label was drawn on, or zeros for no view."""

    @abstractmethod
    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One number per row, for rows that all have something to learn from."""

    def known(self, cells: pd.DataFrame) -> tuple[np.ndarray, list[Label]]:
        """The labelled rows' positions and labels."""
        positions = np.flatnonzero(cells["label"] != "")
        return positions, self.labels(cells.iloc[positions]) if len(positions) else []

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        strata = np.full(len(cells), -1)
        strata[self.known(cells)[0]] = 0
        return strata

    def fit(self, cells: pd.DataFrame) -> None:
        labels = self.known(cells)[1]
        self.drawn_on = self.drawn_on or self._usual_frame(labels)
        self.learn(labels)

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        """The photo's height and width, the orientations still to apply and already applied, and a hash."""
        positions, labels = self.known(cells)
        usual = self.drawn_on or self._usual_frame(labels)
        encoded, faults = np.full((len(cells), 7), np.nan, np.float32), []
        for position, label in zip(positions, labels, strict=True):
            frames = self._frames(label)
            if fault := self._misfit(label, frames, usual) or self.fault(label):
                faults.append(f"{cells.index[position]}: {cells['label'].iloc[position]} {fault}")
            stored = frames == ["stored"] or (len(frames) > 1 and usual == "stored")
            orientations = (label.photo_orientation if stored else 1, label.own_orientation)
            digest = (label.digest >> shift & 0xFFFFFF for shift in (0, 24, 48))  # in parts that float32 holds
            encoded[position] = [*label.photo_size, *orientations, *digest]
        refuse_labels(faults, len(labels))
        self.refuse_mixtures(labels)
        return encoded

    def _frames(self, label: Label) -> list[Literal["upright", "stored"]]:
        """The ways of holding the photo in which the label has its size."""
        sizes: dict[Literal["upright", "stored"], Size] = {"upright": label.photo_size}
        if label.photo_orientation != 1 and label.own_orientation == 1:
            sizes["stored"] = label.photo_size[::-1] if label.photo_orientation > 4 else label.photo_size
        return [
            frame
            for frame, size in sizes.items()
            if size == label.size or (self.rescale and _same_shape(size, label.size))
        ]

    def _usual_frame(self, labels: list[Label]) -> Literal["upright", "stored"] | None:
        """What the photos that lie on their side show, for those whose size cannot: the square and the upside down."""
        turned = (self._frames(label) for label in labels if label.photo_orientation > 4 and label.own_orientation == 1)
        shown = {frames[0] for frames in turned if len(frames) == 1}
        return shown.pop() if len(shown) == 1 else None

    def _misfit(self, label: Label, frames: list[Any], usual: str | None) -> str | None:
        if not frames:
            alike = _same_shape(label.size, label.photo_size)
            remedy = "If one is a resized copy, set `rescale: true`." if alike else "Is it another photo's, or cropped?"
            own, photo = ("{1}×{0}".format(*size) for size in (label.size, label.photo_size))
            return f"is for a picture of {own}, but its photo is {photo}. {remedy}"
        if len(frames) > 1 and not usual:
            return f"belongs to a photo with an EXIF orientation, and fits it either way. {ASK_FRAME}"
        return None

    def reader(self, cells: pd.DataFrame, encoded: np.ndarray) -> ReadTarget:
        return _Reader(self.loader(cells), encoded)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        rows = targets.flatten(1).any(dim=1).nonzero()[:, 0]
        if len(rows) and len(rows) == len(targets):
            return self.labelled_loss(outputs, targets)
        nothing = outputs[:, :0].flatten(1).sum(dim=1)  # zeros that keep the head in the graph
        return nothing.index_add(0, rows, self.labelled_loss(outputs[rows], targets[rows])) if len(rows) else nothing

    def summary_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs[:, 0]

    @abstractmethod
    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How wrong each summarised row is, from 0 up."""

    def mistakes(self, outputs: Tensor, targets: Tensor) -> Tensor:
        badness = self.badness(outputs, targets).nan_to_num()
        return badness * (badness >= np.quantile(badness.numpy(), 1 - WORST_SHARE))

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        return {}


@dataclass
class _Reader:
    load: Load
    encoded: np.ndarray

    def __call__(self, row: int, view_of: Callable[[Size], View], size: Size) -> Tensor:
        if np.isnan(self.encoded[row, 0]):
            return self.load(row, None, size)
        height, width, pending, applied = map(int, self.encoded[row, :4])
        # Reading has already moved the pixels of a file with its own orientation, but not turned what they hold.
        upright = View.oriented(pending) if applied == 1 else View(turn=View.oriented(applied).turn)
        return self.load(row, upright.then(view_of((height, width))), size)


def label_cells(labels: pd.Series, photos: pd.Series) -> pd.DataFrame:
    return pd.DataFrame(
        {"label": labels.array, "photo": photos.where((labels != "").to_numpy(), "").array}, photos.index
    )


def refuse_labels(faults: list[str], count: int) -> None:
    require(not faults, f"{len(faults):,} of {count:,} labels cannot be used:\n  {abridge(faults)}")


def _same_shape(first: Size, second: Size) -> bool:
    """Whether one could be the other resized, given that each side was rounded."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))
