"""Any number of labels out of several."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchmetrics.functional import classification as scoring

from stitchwork.errors import require
from stitchwork.tasks.cells import as_flags, as_names, names_from_config, sorted_names
from stitchwork.tasks.classification import Classification, Name, class_indices, per_class_figures

IGNORED = -1


class Multilabel(Classification):
    """Each photo has any number of labels, given as one yes/no column each or as one cell such as `rust;miner`."""

    headline = ("accuracy", "f1", "exact_match")

    def __init__(
        self,
        columns: list[Name] | None = None,
        classes: list[Name] | None = None,
        separator: str = ";",
        none: str = "none",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            columns: One yes/no column per label. Each cell may be empty on its own.
            classes: The labels' names. Default: the columns' names, or the labels in the training rows.
            separator: What parts the labels within one cell.
            none: The cell that means "no label applies"; an empty cell means "not labelled".
        """
        super().__init__(**kwargs)
        self.columns = [str(column) for column in columns or []]
        self.classes = names_from_config(classes) if classes else list(self.columns)
        self.separator = separator
        self.none = none
        require(separator, "separator cannot be empty.")
        require(not columns or len(self.classes) == len(columns), "classes needs one name for each of the columns.")

    def source_columns(self) -> list[str]:
        return self.columns or super().source_columns()

    def _listed(self, cells: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
        """Every label in the delimited cells, and the position of its row."""
        parts = cells.iloc[:, 0].str.split(self.separator, regex=False)
        rows = np.repeat(np.arange(len(parts)), parts.map(len).to_numpy(dtype=int))
        names = as_names(parts.explode().astype("str").str.strip())
        real = ((names != "") & (names.str.casefold() != self.none.casefold())).to_numpy()
        return rows[real], names[real]

    def _flags(self, cells: pd.DataFrame, classes: list[str]) -> np.ndarray:
        if self.columns:
            return np.stack([as_flags(column) for _, column in cells.items()], axis=1)
        rows, names = self._listed(cells)
        flags = np.zeros((len(cells), len(classes)), dtype=np.float32)
        flags[rows, class_indices(names, classes)] = 1
        flags[(cells.iloc[:, 0] == "").to_numpy()] = np.nan
        return flags

    def fit(self, cells: pd.DataFrame) -> None:
        self.classes = self.classes or sorted_names(self._listed(cells)[1].unique())
        require(len(self.classes) > 1, f"Multilabel takes two or more labels, but has {self.classes}. Use Binary.")
        self.check_class_weights(self.classes)

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        return self._flags(cells, self.classes)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        """Each row's rarest label. Rows to which none applies are a stratum too."""
        flags = self._flags(cells, self.classes or sorted_names(self._listed(cells)[1].unique()))
        present = np.column_stack([flags == 1, np.ones(len(flags), dtype=bool)])
        rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
        return np.where(np.isnan(flags).all(axis=1), -1, rarest)

    def prepare_loss(self, targets: np.ndarray, draws: np.ndarray) -> None:
        if self.class_weights == "balanced":
            positives, negatives = draws @ (targets == 1), draws @ (targets == 0)
            both = (positives > 0) & (negatives > 0)
            self.class_weights = np.divide(negatives, positives, out=np.ones(len(both)), where=both).tolist()

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The mean over a row's filled cells. A class weight counts where that label applies."""
        known, positive = ~targets.isnan(), targets == 1
        margin = outputs.where(positive, -outputs)
        right = logsigmoid(margin)
        loss = -torch.lerp(right, logsigmoid(-margin), self.label_smoothing / 2) * self.focus(right)
        if self.class_weights:
            loss = loss * outputs.new_tensor(self.class_weights).where(positive, 1.0)
        return (loss * known).sum(dim=1) / known.sum(dim=1)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        truth, predicted = targets.nan_to_num(IGNORED).long(), (outputs > 0).long()
        counts = scoring.multilabel_stat_scores(
            predicted, truth, len(self.classes), average="none", ignore_index=IGNORED
        )
        figures = per_class_figures(self.classes, counts)
        known, right = truth != IGNORED, predicted == truth
        rankable = [(p, t) for p, t in zip(outputs.sigmoid().T, truth.T, strict=True) if (t == 0).any() and 1 in t]
        areas = {
            name: float(np.mean([area(p, t, ignore_index=IGNORED).item() for p, t in rankable])) if rankable else np.nan
            for name, area in (("auroc", scoring.binary_auroc), ("average_precision", scoring.binary_average_precision))
        }
        accuracy = right[known].double().mean().item()
        return {
            "score": figures["f1"] if (truth == 1).any() else accuracy,
            "accuracy": accuracy,
            "exact_match": (right | ~known).all(dim=1).double().mean().item(),
            **areas,
            **figures,
        }

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        """The labels that apply, the confidence of the least certain decision, and each label's probability."""
        labels = [self.separator.join(compress(self.classes, row)) or self.none for row in (outputs > 0).tolist()]
        return {
            self.name: labels,
            f"{self.name}_confidence": outputs.abs().amin(dim=1).sigmoid().numpy(),
            **{f"{self.name}_{label}": p.numpy() for label, p in zip(self.classes, outputs.sigmoid().T, strict=True)},
        }
