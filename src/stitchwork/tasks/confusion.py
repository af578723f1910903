"""A confusion matrix that stays legible with any number of classes."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix

from stitchwork.tasks.classification import MOST_CLASSES_AT_A_GLANCE
from stitchwork.tasks.exhibits import Matrix


def confusion_matrix(classes: Sequence[str], predicted: Tensor, truth: Tensor) -> Matrix:
    return confusion_exhibit(classes, multiclass_confusion_matrix(predicted, truth, len(classes)).numpy())


def confusion_exhibit(classes: Sequence[str], counts: np.ndarray) -> Matrix:
    """With many classes, those of the largest confusions, and one column for all others."""
    if len(classes) <= MOST_CLASSES_AT_A_GLANCE:
        return Matrix("Confusion", "true", "predicted", list(classes), list(classes), counts.tolist())
    errors = counts - np.diag(counts.diagonal())
    largest = np.argsort(-errors, axis=None, kind="stable")[: MOST_CLASSES_AT_A_GLANCE**2]
    in_pairs = np.column_stack(np.unravel_index(largest, errors.shape)).ravel()
    shown = sorted(list(dict.fromkeys(in_pairs.tolist()))[:MOST_CLASSES_AT_A_GLANCE])
    cells = counts[np.ix_(shown, shown)]
    cells = np.column_stack([cells, counts[shown].sum(axis=1) - cells.sum(axis=1)])
    names, note = [classes[index] for index in shown], f"The {len(shown)} most confused of {len(classes)} classes."
    return Matrix("Confusion", "true", "predicted", names, [*names, "(others)"], cells.tolist(), note)
