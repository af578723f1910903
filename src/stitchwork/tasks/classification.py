"""What the tasks that predict classes share: loss options and per-class figures."""

from abc import ABC
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from stitchwork.errors import require, suggest
from stitchwork.tasks.base import Task
from stitchwork.tasks.cells import reject

Name = str | int | float


class Classification(Task, ABC):
    headline: ClassVar[tuple[str, ...]] = ("accuracy", "f1")

    def __init__(
        self,
        class_weights: Literal["balanced"] | list[float] | None = None,
        focal_gamma: float = 0.0,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            class_weights: `balanced`, or one loss weight per class.
            focal_gamma: Above 0, the focal loss (Lin et al., 2017), which discounts easy rows. 2 is usual.
            label_smoothing: The share of each target that is spread over all classes.
        """
        super().__init__(**kwargs)
        require(focal_gamma >= 0, f"focal_gamma cannot be negative, but is {focal_gamma}.")
        require(0 <= label_smoothing < 1, f"label_smoothing must be from 0 to below 1, but is {label_smoothing}.")
        self.class_weights = class_weights
        self.focal_gamma = focal_gamma
        self.label_smoothing = label_smoothing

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


def per_class_figures(classes: Sequence[str], stat_scores: Tensor) -> dict[str, float]:
    """Macro and per-class figures from torchmetrics' (classes, [tp, fp, tn, fn, support]) counts.

    Macro means run over the classes that the labels contain, so that a stray prediction cannot change the set.
    """
    hits, false_alarms, _, _, support = stat_scores.double().unbind(dim=1)
    present = support > 0
    figures = {
        "precision": hits / (hits + false_alarms),
        "recall": hits / support,
        "f1": (2 * hits / (support + hits + false_alarms)).where(present, float("nan")),
    }
    macro = {name: values[present].nan_to_num().mean().item() for name, values in figures.items()}
    per_class = {
        f"{name}_{label}": value
        for name, values in {**figures, "support": support.long()}.items()
        for label, value in zip(classes, values.tolist(), strict=True)
    }
    return {**macro, **per_class}
