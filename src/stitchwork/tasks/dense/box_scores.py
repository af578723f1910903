"""The figures and exhibits of found boxes against true ones. Both come as one tensor for each photo."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from stitchwork.tasks.dense.box_matching import RECALLS, RIGHT, THRESHOLDS, WRONG, Matches, defined_mean, match
from stitchwork.tasks.dense.coco import SURE
from stitchwork.tasks.exhibits import Chart, Exhibit, Series, Table

MOST_CURVES = 4


def box_metrics(found: list[Tensor], truths: list[Tensor], classes: list[str]) -> dict[str, float]:
    matches, rows = Matches(found, truths, len(classes)), np.arange(len(found))
    curves = matches.precisions(rows)
    ours = {
        "map": defined_mean(curves),
        "ap50": defined_mean(curves[:, 0]),
        "ap75": defined_mean(curves[:, np.isclose(THRESHOLDS, 0.75)]),
        "recall": defined_mean(matches.recalls()),
    }
    for name, curve, support in zip(classes, curves, matches.support.sum(axis=0).tolist(), strict=True):
        ours |= {f"ap_{name}": float(curve.mean()), f"support_{name}": support}
    return {"score": float(np.nan_to_num(ours["map"])), **ours}


def box_exhibits(found: list[Tensor], truths: list[Tensor], classes: list[str]) -> dict[str, Exhibit]:
    matches = Matches(found, truths, len(classes))
    curves, supports = matches.precisions(np.arange(len(found))), matches.support.sum(axis=0).tolist()
    by_class = list(zip(classes, curves, supports, strict=True))
    rows: list[list[Any]] = [
        [name, float(curve.mean()), float(curve[0].mean()), support] for name, curve, support in by_class
    ]
    present = {name: curve[0] for name, curve, support in by_class if support}
    if len(present) > MOST_CURVES:
        present = {"mean of the classes": np.mean(list(present.values()), axis=0)}
    series = [Series(name, RECALLS.tolist(), curve.tolist()) for name, curve in present.items()]
    chart = Chart("Precision against recall", "recall", "precision", series, note="At IoU 0.5.")
    return {"classes": Table("By class", ["class", "ap", "ap50", "boxes"], rows), "precision_against_recall": chart}


def box_tallies(found: list[Tensor], truths: list[Tensor]) -> Tensor:
    """For each photo: its true boxes, and the sure boxes that are right and wrong."""
    tallies = []
    for own, truth in zip(found, truths, strict=True):
        verdicts = match(own[own[:, 5] >= SURE], truth)[:, 0]
        tallies.append([int((truth[:, 5] == 0).sum()), (verdicts == RIGHT).sum(), (verdicts == WRONG).sum()])
    return torch.tensor(tallies)
