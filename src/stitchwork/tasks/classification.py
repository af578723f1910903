"""What the tasks that predict classes share: loss options, calibration and per-class figures."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from stitchwork.errors import require, suggest
from stitchwork.tasks.base import Task
from stitchwork.tasks.calibration import reliability_chart
from stitchwork.tasks.cells import names_from_config, reject
from stitchwork.tasks.exhibits import Chart, Table

Name = str | int | float

CERTAIN = 1e4  # a logit that no temperature or threshold overturns
MOST_CLASSES_AT_A_GLANCE = 16


class Classification(Task, ABC):
    headline: ClassVar[tuple[str, ...]] = ("accuracy", "f1")

    classes: list[str]

    def __init__(
        self,
        class_weights: Literal["balanced"] | list[float] | None = None,
        focal_gamma: float = 0.0,
        label_smoothing: float = 0.0,
        temperature: float | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            class_weights: `balanced`, or one loss weight per class.
            focal_gamma: Above 0, the focal loss (Lin et al., 2017), which discounts easy rows. 2 is usual.
            label_smoothing: The share of each target that is spread over all classes.
            temperature: Divides the logits to give confidences; 1 leaves them. Default: fitted to validation rows.
        """
        super().__init__(**kwargs)
        require(focal_gamma >= 0, f"focal_gamma cannot be negative, but is {focal_gamma}.")
        require(0 <= label_smoothing < 1, f"label_smoothing must be from 0 to below 1, but is {label_smoothing}.")
        require(temperature is None or temperature > 0, f"temperature must be above 0, but is {temperature}.")
        self.class_weights = class_weights
        self.focal_gamma = focal_gamma
        self.label_smoothing = label_smoothing
        self.temperature = temperature

    def check_class_weights(self, classes: Sequence[str]) -> None:
        require(
            not isinstance(self.class_weights, list)
            or (len(self.class_weights) == len(classes) and min(self.class_weights) >= 0),
            f"class_weights needs one number, 0 or more, for each of {list(classes)}.",
        )

    def focus(self, log_probability: Tensor) -> Tensor | float:
        """The focal loss's factor, from the log-probability of the right answer."""
        # The floor keeps the gradient finite at a probability of 1 when gamma is below 1.
        return (-log_probability.expm1()).clamp_min(1e-12) ** self.focal_gamma if self.focal_gamma else 1.0

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """Shaped (rows, classes)."""

    @abstractmethod
    def decisions(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The confidence of each decision that has a label, and whether it is right."""

    def exported(self, outputs: Tensor) -> Tensor:
        """The calibrated probabilities. Scores, predictions and exports all start from these."""
        return self.probabilities(outputs / (self.temperature or 1.0))

    def export_metadata(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def probability_columns(self, outputs: Tensor) -> dict[str, Any]:
        by_class = zip(self.classes, self.exported(outputs).T, strict=True)
        return {f"{self.name}_{label}": own.numpy() for label, own in by_class}

    def class_table(self, figures: dict[str, float], **more: Sequence[float]) -> Table:
        names = ["precision", "recall", "f1", "support"]
        rows: list[list[Any]] = [
            [label, *(figures[f"{name}_{label}"] for name in names), *rest]
            for label, *rest in zip(self.classes, *more.values(), strict=True)
        ]
        many = len(rows) > MOST_CLASSES_AT_A_GLANCE
        if many:
            rows.sort(key=lambda row: np.inf if np.isnan(row[3]) else row[3])
        return Table("By class", ["class", *names, *more], rows, "The lowest F1 comes first." if many else "")

    def calibration_chart(self, outputs: Tensor, targets: Tensor) -> Chart:
        temperature = self.temperature or 1.0
        note = "Below the diagonal, the model is too sure."
        note += f" The temperature is {temperature:g}." if temperature != 1 else " No temperature is applied."
        return reliability_chart(
            lambda own: self.decisions(self.probabilities(outputs / own), targets), temperature, note
        )


def class_names(listed: Sequence[Name] | None) -> list[str]:
    """The `classes` of a config."""
    names = names_from_config(listed or [])
    require(len(set(names)) == len(names), f"classes repeats a name: {names}.")
    return names


def check_thresholds(thresholds: Sequence[float], setting: str) -> None:
    require(all(0 < own < 1 for own in thresholds), f"{setting} must lie between 0 and 1, but is {list(thresholds)}.")


def class_indices(names: pd.Series, classes: list[str]) -> np.ndarray:
    """Each name's position in `classes`, and -1 for an empty cell."""
    indices = pd.Index(classes).get_indexer(pd.Index(names))
    reject(
        names,
        indices < 0,
        lambda name: (
            f"is not among the classes of training. {suggest(name, classes)} "
            "If it is a real class, put some of its rows in the training split."
        ),
    )
    return indices


def macro_f1(hits: np.ndarray, guessed: np.ndarray, support: np.ndarray) -> float:
    """The mean over the classes that the labels contain, so that a stray prediction cannot change the set."""
    present = support > 0
    return float((2 * hits[present] / (guessed + support)[present]).mean()) if present.any() else np.nan


def per_class_figures(classes: Sequence[str], stat_scores: Tensor) -> dict[str, float]:
    """Macro and per-class figures from torchmetrics' (classes, [tp, fp, tn, fn, support]) counts."""
    hits, false_alarms, _, _, support = stat_scores.double().unbind(dim=1)
    present, guessed = support > 0, hits + false_alarms
    figures = {"precision": hits / guessed, "recall": hits / support}
    macro = {name: values[present].nan_to_num().mean().item() for name, values in figures.items()}
    figures |= {"f1": (2 * hits / (support + guessed)).where(present, float("nan")), "support": support.long()}
    per_class = {
        f"{name}_{label}": value
        for name, values in figures.items()
        for label, value in zip(classes, values.tolist(), strict=True)
    }
    return {**macro, "f1": macro_f1(hits.numpy(), guessed.numpy(), support.numpy()), **per_class}
