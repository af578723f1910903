"""One class out of several."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torchmetrics.functional import classification as scoring

from stitchwork.errors import require
from stitchwork.tasks.base import Rescore
from stitchwork.tasks.calibration import calibration_error, fit_temperature
from stitchwork.tasks.cells import as_names, sorted_names
from stitchwork.tasks.classification import (
    CERTAIN,
    Classification,
    Name,
    class_indices,
    class_names,
    macro_f1,
    per_class_figures,
)
from stitchwork.tasks.confusion import confusion_matrix
from stitchwork.tasks.exhibits import Chart, Exhibit, Matrix, Table


class Multiclass(Classification):
    """Each photo has one of several classes."""

    shows: ClassVar[dict[str, type[Exhibit]]] = {"classes": Table, "confusion": Matrix, "calibration": Chart}

    def __init__(self, classes: list[Name] | None = None, **kwargs: Any) -> None:
        """
        Args:
            classes: The class names, in order. Default: those in the training rows, sorted.
        """
        super().__init__(**kwargs)
        self.classes = class_names(classes)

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

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.log_probabilities(logits).exp()

    def choose(self, probabilities: Tensor) -> Tensor:
        """The index of each row's predicted class."""
        return probabilities.argmax(dim=1)

    def decisions(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        predicted = self.choose(probabilities)
        return probabilities.gather(1, predicted[:, None])[:, 0], predicted == targets

    def calibrate(self, outputs: Tensor, targets: Tensor) -> None:
        logits = self.log_probabilities(outputs)
        self.temperature = self.temperature or fit_temperature(logits, targets.long(), len(targets))

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        probabilities, truth = self.exported(outputs), targets.long()
        predicted = self.choose(probabilities)
        counts = scoring.multiclass_stat_scores(predicted, truth, len(self.classes), average="none")
        figures = per_class_figures(self.classes, counts)
        present = truth.unique()
        areas = [scoring.binary_auroc(probabilities[:, c], truth == c).item() for c in present if len(present) > 1]
        return {
            "score": figures["f1"],
            "accuracy": (predicted == truth).double().mean().item(),
            "auroc": float(np.mean(areas)) if areas else np.nan,
            "ece": calibration_error(*self.decisions(probabilities, targets)),
            **figures,
        }

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        probabilities = self.exported(outputs)
        predicted = self.choose(probabilities)
        return {
            self.name: [self.classes[index] for index in predicted.tolist()],
            f"{self.name}_confidence": probabilities.gather(1, predicted[:, None])[:, 0].numpy(),
        }

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        predicted, truth = self.choose(self.exported(outputs)).numpy(), targets.long().numpy()
        right, size = predicted == truth, len(self.classes)

        def f1(rows: np.ndarray) -> float:
            hits = np.bincount(truth[rows], right[rows], size)
            return macro_f1(hits, *(np.bincount(own[rows], minlength=size) for own in (predicted, truth)))

        return {"accuracy": lambda rows: right[rows].mean(), "f1": f1}

    def certain_of(self, index: int) -> Tensor:
        """The row of outputs that leaves no doubt about a class."""
        return CERTAIN * (torch.arange(len(self.classes)) == index)

    def constant_guesses(self, targets: Tensor) -> dict[str, Tensor]:
        commonest = int(targets.long().bincount().argmax())
        return {f"“{self.classes[commonest]}”": self.certain_of(commonest)}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        return {
            "classes": self.class_table(self.metrics(outputs, targets)),
            "confusion": confusion_matrix(self.classes, self.choose(self.exported(outputs)), targets.long()),
            "calibration": self.calibration_chart(outputs, targets),
        }

    def mistakes(self, outputs: Tensor, targets: Tensor) -> Tensor:
        confidence, right = self.decisions(self.exported(outputs), targets)
        return confidence * ~right

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        decoded = self.decode(outputs)
        rows = zip(targets.long().tolist(), decoded[self.name], decoded[f"{self.name}_confidence"], strict=True)
        return [(self.classes[truth], f"{predicted} ({confidence:.0%})") for truth, predicted, confidence in rows]

    def evidence(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """How far the predicted class's logit stands above the mean of all."""
        logits = self.log_probabilities(outputs)
        predicted = self.choose(self.exported(outputs))
        return logits.gather(1, predicted[:, None])[:, 0] - logits.mean(dim=1)
