"""The figures and exhibits of found boxes against true ones. Both come as one tensor for each photo."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stitchwork.tasks.dense.box_matching import RECALLS, RIGHT, THRESHOLDS, WRONG, Matches, match
from stitchwork.tasks.dense.coco import SURE
from stitchwork.tasks.exhibits import Chart, Exhibit, Series, Table

MOST_CURVES = 4


def box_metrics(found: list[Tensor], truths: list[Tensor], classes: list[str]) -> dict[str, float]:
    from torchmetrics.functional.detection import mean_average_precision  # slow to import

    figures: Any = mean_average_precision(
        [{"boxes": own[:, :4], "labels": own[:, 4].long(), "scores": own[:, 5]} for own in found],
        [{"boxes": own[:, :4], "labels": own[:, 4].long(), "iscrowd": own[:, 5].long()} for own in truths],
        # Its defaults are rounded to float32, which moves a result by up to half a point from the COCO tools'.
        iou_thresholds=THRESHOLDS.tolist(),
        rec_thresholds=RECALLS.tolist(),
    )
    names = {"map": "map", "ap50": "map_50", "ap75": "map_75", "recall": "mar_100"}
    nothing = 0.0 if any((own[:, 5] == 0).any() for own in truths) else np.nan  # torchmetrics gives -1 for both
    ours = {name: value if (value := figures[key].item()) >= 0 else nothing for name, key in names.items()}
    for name, curve, support in _by_class(found, truths, classes):
        ours |= {f"ap_{name}": float(curve.mean()), f"support_{name}": support}
    return {"score": float(np.nan_to_num(ours["map"])), **ours}


def box_exhibits(found: list[Tensor], truths: list[Tensor], classes: list[str]) -> dict[str, Exhibit]:
    by_class = _by_class(found, truths, classes)
    rows: list[list[Any]] = [
        [name, float(curve.mean()), float(curve[0].mean()), support] for name, curve, support in by_class
    ]
    present = {name: curve[0] for name, curve, support in by_class if support}
    if len(present) > MOST_CURVES:
        present = {"mean of the classes": np.mean(list(present.values()), axis=0)}
    series = [Series(name, RECALLS.tolist(), curve.tolist()) for name, curve in present.items()]
    chart = Chart("Precision against recall", "recall", "precision", series, note="At IoU 0.5.")
    return {"classes": Table("By class", ["class", "ap", "ap50", "boxes"], rows), "precision_against_recall": chart}


def _by_class(found: list[Tensor], truths: list[Tensor], classes: list[str]) -> list[tuple[str, np.ndarray, int]]:
    """Each class's name, its precisions by threshold and recall, and its number of true boxes."""
    matches = Matches(found, truths, len(classes))
    curves, support = matches.precisions(np.arange(len(found))), matches.support.sum(axis=0).tolist()
    return list(zip(classes, curves, support, strict=True))


def box_tallies(found: list[Tensor], truths: list[Tensor]) -> Tensor:
    """For each photo: its true boxes, and the sure boxes that are right and wrong."""
    tallies = []
    for own, truth in zip(found, truths, strict=True):
        verdicts = match(own[own[:, 5] >= SURE], truth)[:, 0]
        tallies.append([int((truth[:, 5] == 0).sum()), (verdicts == RIGHT).sum(), (verdicts == WRONG).sum()])
    return torch.tensor(tallies)
