"""Classes with an order."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_cohen_kappa

from stitchwork.errors import abridge, require
from stitchwork.tasks.cells import MEND, are_numbers, reject
from stitchwork.tasks.multiclass import Multiclass


class Ordinal(Multiclass):
    """Each photo has one of several ordered levels. Numbers order themselves; list other names in `classes`."""

    headline = ("accuracy", "f1", "mae", "kappa")

    def fit(self, cells: pd.DataFrame) -> None:
        if not self.classes:
            names = self.names(cells)
            numeric = np.isfinite(pd.to_numeric(names, errors="coerce").to_numpy(np.float64, na_value=np.nan))
            if numeric.sum() > (names != "").sum() / 2:
                reject(names, ~numeric, lambda _: f"is not a number. {MEND} If it is a level, list all in `classes`.")
        super().fit(cells)

    def find_classes(self, found: list[str]) -> list[str]:
        require(
            are_numbers(found),
            f"The order of {abridge(found, ', ')} is unknown. List them, lowest first, in the task's `classes`.",
        )
        return found

    def distance_penalty(self, log_probabilities: Tensor, truth: Tensor) -> Tensor:
        """The ranked probability score. Like cross-entropy, it is lowest at the true probabilities."""
        reached = torch.arange(len(self.classes), device=truth.device) >= truth[:, None]
        return (log_probabilities.exp().cumsum(dim=1) - reached.float()).square().sum(dim=1)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        predicted, truth = self.choose(self.exported(outputs)), targets.long()
        kappa = multiclass_cohen_kappa(predicted, truth, len(self.classes), weights="quadratic").item()
        return {
            **super().metrics(outputs, targets),
            "mae": (predicted - truth).abs().double().mean().item(),
            "kappa": kappa if len(truth.unique()) > 1 else np.nan,
        }
