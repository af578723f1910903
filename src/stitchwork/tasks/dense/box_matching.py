"""COCO's matching and average precision, split so that resampling the photos need not match their boxes again."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

THRESHOLDS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
WRONG, RIGHT, IN_CROWD = 0, 1, -1


def match(found: Tensor, truth: Tensor) -> np.ndarray:
    """The verdict on each of a photo's boxes, best first, at each threshold. Both have the class in column 4."""
    verdicts = np.full((len(found), len(THRESHOLDS)), WRONG, np.int8)
    if not len(found) or not len(truth):
        return verdicts
    ours, theirs, crowds = found[:, :4].double(), truth[:, :4].double(), truth[:, 5].bool().numpy()
    overlaps = box_iou(ours, theirs).nan_to_num() * (found[:, 4, None] == truth[:, 4])
    covered = overlaps / (1 + overlaps) * (1 + box_area(theirs) / box_area(ours)[:, None])  # the share of our box
    in_crowd = covered.nan_to_num().numpy()[:, crowds].max(axis=1, initial=0)
    verdicts[in_crowd[:, None] >= THRESHOLDS] = IN_CROWD
    iou, free = overlaps.numpy(), np.tile(~crowds, (len(THRESHOLDS), 1))
    for box in np.flatnonzero(iou.max(axis=1) >= THRESHOLDS[0]):
        open_to_it = iou[box] * free
        hit = open_to_it.max(axis=1) >= THRESHOLDS
        free[hit, open_to_it.argmax(axis=1)[hit]] = False
        verdicts[box, hit] = RIGHT
    return verdicts


class Matches:
    def __init__(self, found: Sequence[Tensor], truths: Sequence[Tensor], classes: int) -> None:
        boxes = torch.cat(list(found)).numpy()
        order = np.argsort(-boxes[:, 5], kind="stable")
        self.rows = np.repeat(np.arange(len(found)), [len(own) for own in found])[order]
        self.scores = boxes[order, 5]
        self.verdicts = np.concatenate([match(*pair) for pair in zip(found, truths, strict=True)])[order]
        self.by_class = [np.flatnonzero(boxes[order, 4] == index) for index in range(classes)]
        self.support = np.stack([own[own[:, 5] == 0, 4].long().bincount(minlength=classes) for own in truths])

    def precisions(self, rows: np.ndarray, thresholds: int = len(THRESHOLDS)) -> np.ndarray:
        """Shaped (classes, thresholds, recalls), over rows that may repeat. NaN for a class with no true box."""
        draws = np.bincount(rows, minlength=len(self.support))
        curves = np.full((len(self.by_class), thresholds, len(RECALLS)), np.nan)
        for curve, boxes, support in zip(curves, self.by_class, draws @ self.support, strict=True):
            for at in range(thresholds if support else 0):
                verdicts, weights = self.verdicts[boxes, at], draws[self.rows[boxes]]
                right, wrong = (np.cumsum(weights * (verdicts == own)) for own in (RIGHT, WRONG))
                best_from = np.maximum.accumulate(np.append(right / (right + wrong).clip(1), 0)[::-1])[::-1]
                curve[at] = best_from[np.searchsorted(right / support, RECALLS)]
        return curves

    def average_precision(self, rows: np.ndarray, thresholds: int = len(THRESHOLDS)) -> float:
        return defined_mean(self.precisions(rows, thresholds))

    def recalls(self) -> np.ndarray:
        """Shaped (classes, thresholds). NaN for a class with no true box."""
        right = np.array([(self.verdicts[boxes] == RIGHT).sum(axis=0) for boxes in self.by_class])
        support = self.support.sum(axis=0)[:, None]
        return right / np.where(support, support, np.nan)


def defined_mean(values: np.ndarray) -> float:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else np.nan
