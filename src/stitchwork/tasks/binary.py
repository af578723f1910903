"""Yes or no."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchmetrics.functional.classification import binary_average_precision

from stitchwork.errors import require
from stitchwork.tasks.calibration import fit_threshold
from stitchwork.tasks.cells import NO, YES, as_names, once_for_each_value, reject, sorted_names
from stitchwork.tasks.classification import CERTAIN, check_thresholds
from stitchwork.tasks.exhibits import Table
from stitchwork.tasks.multiclass import Multiclass


class Binary(Multiclass):
    """Each photo has one of two classes: 0/1, yes/no, true/false or any two names. The second is the positive one."""

    headline = ("accuracy", "f1", "auroc")

    def __init__(self, threshold: float | None = None, **kwargs: Any) -> None:
        """
        Args:
            threshold: The probability above which a photo is positive. Default: chosen on validation rows.
        """
        super().__init__(**kwargs)
        check_thresholds([] if threshold is None else [threshold], "threshold")
        self.threshold = threshold

    def names(self, cells: pd.DataFrame) -> pd.Series:
        """The cells, with all spellings of yes made one, and likewise of no. Beside M and F, N is no such spelling."""
        return once_for_each_value(self._in_one_spelling)(as_names(cells.iloc[:, 0]))

    def _in_one_spelling(self, names: pd.Series) -> pd.Series:
        found = self.classes or sorted_names(names.unique())
        given, folded = {name.casefold() for name in found}, names.str.casefold()
        is_yes_or_no = all(given.intersection(spellings) for spellings in (YES, NO))
        for spellings in (YES, NO):
            meant = [own for own in spellings if is_yes_or_no or len(own) > 1]
            if known := [name for name in found if name.casefold() in meant]:
                names = names.mask(folded.isin(meant), known[0])
        return names

    def find_classes(self, found: list[str]) -> list[str]:
        return sorted(found, key=lambda name: (name.casefold() in YES) - (name.casefold() in NO))

    def fit(self, cells: pd.DataFrame) -> None:
        require(
            len(self.classes) <= 2, f"Binary takes two classes, but `classes` lists {self.classes}. Use Multiclass."
        )
        if not self.classes:
            names = self.names(cells)
            usual = names[names != ""].value_counts().index[:2].tolist()
            remedy = "Binary takes two classes. Correct it, list it in `data.missing`, or use Multiclass."
            reject(
                names, ~names.isin(usual).to_numpy(), lambda _: f"is neither {usual[0]!r} nor {usual[1]!r}. {remedy}"
            )
        super().fit(cells)

    @property
    def outputs(self) -> list[str]:
        return [f"{self.classes[1]} against {self.classes[0]}"]

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return logsigmoid(torch.cat([-outputs, outputs], dim=1))

    def choose(self, probabilities: Tensor) -> Tensor:
        return (probabilities[:, 1] > (self.threshold or 0.5)).long()

    def calibrate(self, outputs: Tensor, targets: Tensor) -> None:
        super().calibrate(outputs, targets)
        probabilities, positive = self.exported(outputs)[:, 1].numpy(), (targets == 1).numpy()
        self.threshold = self.threshold or fit_threshold(probabilities, positive, both_classes=True)

    @property
    def thresholds(self) -> list[float]:
        """One for each class, so that a reader of the export needs one rule for Binary and Multilabel."""
        return [round(1 - (self.threshold or 0.5), 12), self.threshold or 0.5]

    def export_metadata(self) -> dict[str, Any]:
        return {**super().export_metadata(), "thresholds": self.thresholds}

    def certain_of(self, index: int) -> Tensor:
        return torch.tensor([CERTAIN if index else -CERTAIN])

    def class_table(self, figures: dict[str, float], **more: Any) -> Table:
        return super().class_table(figures, threshold=self.thresholds, **more)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        area = binary_average_precision(outputs[:, 0].sigmoid(), targets.long()).item() if targets.any() else np.nan
        return {**super().metrics(outputs, targets), "average_precision": area}
