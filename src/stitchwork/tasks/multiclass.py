"""One class out of several."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics.functional import classification as scoring

from stitchwork.errors import require
from stitchwork.tasks.cells import as_names, names_from_config, sorted_names
from stitchwork.tasks.classification import Classification, Name, class_indices, per_class_figures


class Multiclass(Classification):
    """Each photo has one of several classes."""

    def __init__(self, classes: list[Name] | None = None, **kwargs: Any) -> None:
        """
        Args:
            classes: The class names, in order. Default: those in the training rows, sorted.
        """
        super().__init__(**kwargs)
        self.classes = names_from_config(classes or [])
        require(len(set(self.classes)) == len(self.classes), f"classes repeats a name: {self.classes}.")

    def names(self, cells: pd.DataFrame) -> pd.Series:
        return as_names(cells.iloc[:, 0])

    def find_classes(self, found: list[str]) -> list[str]:
        return found

    def fit(self, cells: pd.DataFrame) -> None:
        self.classes = self.classes or self.find_classes(sorted_names(self.names(cells).unique()))
        require(len(self.classes) > 1, f"The training rows hold only the class {self.classes}. It takes two or more.")
        self.check_class_weights(self.classes)

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        indices = class_indices(self.names(cells), self.classes)
        return np.where(indices < 0, np.nan, indices).astype(np.float32)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        return pd.factorize(self.names(cells).replace("", None), sort=True)[0]

    def prepare_loss(self, targets: np.ndarray, draws: np.ndarray) -> None:
        if self.class_weights == "balanced":
            known = ~np.isnan(targets)
            seen = np.bincount(targets[known].astype(int), draws[known], minlength=len(self.classes))
            self.class_weights = (seen.sum() / np.count_nonzero(seen) / np.where(seen > 0, seen, np.inf)).tolist()

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(dim=1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        log_probabilities, truth = self.log_probabilities(outputs), targets.long()
        right = log_probabilities.gather(1, truth[:, None])[:, 0]
        loss = -torch.lerp(right, log_probabilities.mean(dim=1), self.label_smoothing) * self.focus(right)
        loss = loss + self.distance_penalty(log_probabilities, truth)
        return loss * outputs.new_tensor(self.class_weights)[truth] if self.class_weights else loss

    def distance_penalty(self, log_probabilities: Tensor, truth: Tensor) -> Tensor | float:
        """The extra cost of mistakes that are further off than others. Unordered classes have none."""
        return 0.0

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        probabilities, truth = self.log_probabilities(outputs).exp(), targets.long()
        predicted = probabilities.argmax(dim=1)
        counts = scoring.multiclass_stat_scores(predicted, truth, len(self.classes), average="none")
        figures = per_class_figures(self.classes, counts)
        present = truth.unique()
        areas = [scoring.binary_auroc(probabilities[:, c], truth == c).item() for c in present if len(present) > 1]
        return {
            "score": figures["f1"],
            "accuracy": (predicted == truth).double().mean().item(),
            "auroc": float(np.mean(areas)) if areas else np.nan,
            **figures,
        }

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        confidence, predicted = self.log_probabilities(outputs).exp().max(dim=1)
        return {self.name: [self.classes[i] for i in predicted.tolist()], f"{self.name}_confidence": confidence.numpy()}
