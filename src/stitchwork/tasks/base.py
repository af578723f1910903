"""What every kind of label provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from stitchwork.errors import require
from stitchwork.images.view import View
from stitchwork.registry import class_name
from stitchwork.tasks.exhibits import Exhibit

Rescore = Callable[[np.ndarray], float]
"""A metric over the rows at the given positions, which may repeat."""

Size = tuple[int, int]  # height, width

ReadTarget = Callable[[int, Callable[[Size], View], Size], Tensor]
"""A row's target, from its position, where a photo of some size lies in the network's input, and that input's size."""

SaveCell = Callable[[str, Size, Any], str]
"""Saves what `pack` gave for a photo of that name and size, and returns the photo's cell in the predictions."""

WORST_SHARE = 0.1


class Files(NamedTuple):
    """What a task needs to find labels that are kept outside the table."""

    photos: pd.Series  # each row's path
    locate: Callable[[str], pd.Series]  # the paths that a column or a pattern leads to, as for `data.image`
    has_column: Callable[[str], object]


class Task(ABC):
    """A kind of label: how it is read, learnt, scored and written back.

    `cells` are the task's columns as text, indexed by where each row came from; an empty cell is unlabelled.
    `targets` are float32 with one row per table row, and NaN where unlabelled.

    A checkpoint rebuilds a task from its attributes, so each must be plain data and a constructor argument.
    Only the abstract methods are needed. The others refine the report, the predictions and the export.
    """

    headline: ClassVar[tuple[str, ...]] = ()
    """The metrics that a run's closing table shows."""

    shows: ClassVar[dict[str, type[Exhibit]]] = {}
    """What `exhibits` returns, so that a dashboard can be laid out before any run."""

    reads_maps: ClassVar[bool] = False
    """Whether the head is a `decoder` of the backbone's maps, and the labels and predictions lie on the photo."""

    name: str

    def __init__(self, column: str | None = None, weight: float = 1.0) -> None:
        """
        Args:
            column: The table's column. Default: the task's name.
            weight: What this task's loss counts for in the total.
        """
        require(weight >= 0, f"weight cannot be negative, but is {weight}.")
        self.column = column
        self.weight = weight

    def source_columns(self) -> list[str]:
        return [self.column or self.name]

    def with_files(self, cells: pd.DataFrame, files: Files) -> pd.DataFrame:
        """The `cells` that the other methods receive."""
        return cells

    @abstractmethod
    def fit(self, cells: pd.DataFrame) -> None:
        """Learn what is still unset, such as class names or a target's scale, from the training rows."""

    @abstractmethod
    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        """The targets for these rows."""

    def reader(self, cells: pd.DataFrame, encoded: np.ndarray) -> ReadTarget | None:
        """For targets that are read row by row. What `encode` gave then only has to tell different labels apart."""
        return None

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        """An integer per row that splits and oversampling balance, and -1 for none. Called before `fit`."""
        return np.full(len(cells), -1)

    def prepare_loss(self, targets: np.ndarray, draws: np.ndarray) -> None:  # noqa: B027
        """See the training targets and how often each is drawn per epoch, to set class weights and the like."""

    @property
    @abstractmethod
    def outputs(self) -> list[str]:
        """What each of the head's outputs means. A trained head is reused only where these are equal."""

    def head(self, width: int, hidden: Sequence[int], dropout: float) -> nn.Module:
        """The layers from pooled features, shaped (rows, width), to this task's outputs."""
        return nn.Sequential(
            *dense_layers(width, hidden, dropout),
            nn.Dropout(dropout),
            nn.Linear(hidden[-1] if hidden else width, len(self.outputs)),
        )

    def decoder(self, channels: Sequence[int], size: Size) -> nn.Module:
        """With `reads_maps`, the layers from four maps with these channels, finest first, to this task's outputs."""
        raise NotImplementedError

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One number per row. Unlabelled rows arrive with targets of zero, and their loss is discarded."""

    def summarise(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """What scoring keeps of labelled rows. `metrics` and the report's methods receive this."""
        return outputs, targets

    def summary_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The `loss` of rows that have been through `summarise`."""
        return self.loss(outputs, targets)

    @abstractmethod
    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        """Figures over all of a split's labelled rows; NaN where undefined.

        Must include `score`: at most 1, higher is better, and comparable between tasks.
        """

    @abstractmethod
    def decode(self, outputs: Tensor) -> dict[str, Any]:
        """Columns of predictions, by heading."""

    def probability_columns(self, outputs: Tensor) -> dict[str, Any]:
        """The further columns of `predict --probabilities`, by heading."""
        return {}

    def on_photo(self, outputs: Tensor, view: View, size: Size) -> Any:
        """With `reads_maps`, one row's prediction for the photo of that size that `view` put in the network's input."""
        raise NotImplementedError

    def pack(self, prediction: Any) -> Any:
        """What `on_photo` gave, made ready for saving. Each rank does this for its own rows."""
        return prediction

    def saving(self, stem: Path) -> AbstractContextManager[SaveCell]:
        """With `reads_maps`, opens the file or folder of predictions that is named after `stem`."""
        raise NotImplementedError

    def with_mirrored(self, outputs: Tensor, mirrored: Tensor) -> Tensor:
        """One answer from the outputs for photos and for their left-right mirror images."""
        return (outputs + mirrored) / 2

    def calibrate(self, outputs: Tensor, targets: Tensor) -> None:  # noqa: B027
        """Learn what is still unset about reading the outputs, from the best model's validation rows."""

    def at_input_size(self, outputs: Tensor, size: Size) -> Tensor:
        """What `exported` receives in an exported model, for outputs that are coarser than the input."""
        return outputs

    def exported(self, outputs: Tensor) -> Tensor:
        """This task's output in an exported model. Tensor operations only."""
        return outputs

    def export_metadata(self) -> dict[str, Any]:
        """What the reader of `exported` needs to know, as JSON data."""
        return {"outputs": self.outputs}

    @property
    def leading_metric(self) -> str:
        return (*self.headline, "score")[0]

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        """The metrics that the report gives an interval. Each is called many times, so a quicker form pays."""
        name = self.leading_metric
        return {name: lambda rows: float(self.metrics(outputs[rows], targets[rows])[name])}

    def constant_guesses(self, targets: Tensor) -> dict[str, Tensor]:
        """One row of outputs for each guess that ignores the photo, by what it guesses."""
        return {}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        """Tables and plots of a split's labelled rows, under the keys of `shows`."""
        return {}

    def mistakes(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How badly wrong each row is, and 0 where it is right. By default the worst tenth count as wrong."""
        loss = self.loss(outputs, targets)
        return (loss - np.quantile(loss.numpy(), 1 - WORST_SHARE)).clamp_min(0)

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        """Each row's true and predicted label, as text."""
        predicted = next(iter(self.decode(outputs).values()))
        truths = [f"{np.array2string(own, precision=3, threshold=8)} (encoded)" for own in targets.numpy()]
        return list(zip(truths, map(str, np.asarray(predicted)), strict=True))

    def overlays(self, image: Tensor, target: Tensor, outputs: Tensor | None = None) -> list[Tensor]:
        """With `reads_maps`, a uint8 image with its target drawn on it and, given outputs, with the prediction."""
        return []

    def evidence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The number per row that Grad-CAM explains: by default, what makes the row wrong."""
        return self.loss(outputs, targets)

    def to_plain(self) -> dict[str, Any]:
        arguments = {key: _built_in(value) for key, value in vars(self).items() if key != "name"}
        return {"class_path": class_name(type(self)), "init_args": arguments}


def _built_in(value: Any) -> Any:
    """NumPy's numbers and text look like Python's, but a checkpoint that held one could not be opened."""
    if type(value) in (list, tuple):
        return type(value)(map(_built_in, value))
    if type(value) is dict:
        return {_built_in(key): _built_in(own) for key, own in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def dense_layers(width: int, sizes: Sequence[int], dropout: float) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for inputs, outputs in zip([width, *sizes], sizes, strict=False):
        layers += [nn.Dropout(dropout), nn.Linear(inputs, outputs), nn.ReLU()]
    return layers


def labelled_rows(targets: np.ndarray) -> np.ndarray:
    return ~np.isnan(targets).all(axis=tuple(range(1, targets.ndim)))
