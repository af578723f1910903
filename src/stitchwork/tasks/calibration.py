"""Fitting temperatures and thresholds to validation rows, where there are enough of them to tell."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar
from torch import Tensor

from stitchwork.tasks.exhibits import Chart, Series

FEWEST_ROWS = 50
TEMPERATURES = (0.25, 8.0)
BINS = 10

FEWEST_ON_EACH_SIDE = 20
THRESHOLDS = np.arange(1, 20) / 20
HALVINGS = 200
WINS_NEEDED = 0.8


def fit_temperature(logits: Tensor, truth: Tensor, rows: int) -> float:
    """Temperature scaling (Guo et al., 2017), from logits shaped (decisions, classes). 1 unless it clearly helps."""
    if rows < FEWEST_ROWS:
        return 1.0
    # As in Platt scaling, n rows cannot vouch for more than (n + 1) / (n + 2), even if all of them are right.
    doubt = 1 / (len(truth) + 2)

    def total_loss(temperature: float) -> float:
        log_probabilities = (logits.double() / temperature).log_softmax(dim=1)
        right = log_probabilities.gather(1, truth[:, None])[:, 0]
        return -right.lerp(log_probabilities.mean(dim=1), doubt).sum().item()

    best = minimize_scalar(total_loss, bounds=TEMPERATURES, method="bounded", options={"xatol": 1e-3})
    # Akaike's criterion: a parameter has to gain more than one nat to be expected to help on new rows.
    return round(float(best.x), 2) if total_loss(1.0) - best.fun > 1 else 1.0


def fit_threshold(probabilities: np.ndarray, positive: np.ndarray, both_classes: bool) -> float:
    """The threshold with the best F1 of the positive class, or the best mean F1 of both.

    It stays at 0.5 unless, in most random halvings of the rows, the choice made on one half wins on the other.
    """
    if min(positive.sum(), (~positive).sum()) < FEWEST_ON_EACH_SIDE:
        return 0.5
    passed = np.searchsorted(THRESHOLDS, probabilities)
    counts = np.stack([np.bincount(passed[side], minlength=len(THRESHOLDS) + 1) for side in (~positive, positive)])

    def f1(counts: np.ndarray) -> np.ndarray:
        """From (..., [negatives, positives], thresholds passed) to (..., threshold)."""
        below = counts.cumsum(axis=-1)
        rejections, misses = np.moveaxis(below[..., :-1], -2, 0)
        false_alarms, hits = np.moveaxis(below[..., -1:] - below[..., :-1], -2, 0)
        scores = [2 * right / np.maximum(2 * right + misses + false_alarms, 1) for right in (hits, rejections)]
        return np.mean(scores, axis=0) if both_classes else scores[0]

    def choose(counts: np.ndarray) -> np.ndarray:
        return (f1(counts) - 1e-9 * np.abs(THRESHOLDS - 0.5)).argmax(axis=-1)  # of equals, the nearest to 0.5

    halves = np.random.default_rng(0).binomial(counts, 0.5, (HALVINGS, *counts.shape))
    held_out = f1(counts - halves)
    wins = held_out[np.arange(HALVINGS), choose(halves)] > held_out[:, len(THRESHOLDS) // 2]
    return float(THRESHOLDS[choose(counts)]) if wins.mean() >= WINS_NEEDED else 0.5


def _bins(confidence: Tensor, right: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The size, mean confidence and accuracy of each bin of confidence that has rows."""
    bins = (confidence * BINS).long().clamp(0, BINS - 1).numpy()
    sizes = np.bincount(bins)
    mean_confidence, accuracy = (np.bincount(bins, own.numpy())[sizes > 0] for own in (confidence, right))
    sizes = sizes[sizes > 0]
    return sizes, mean_confidence / sizes, accuracy / sizes


def calibration_error(confidence: Tensor, right: Tensor) -> float:
    """The mean gap between confidence and accuracy (ECE), over the very bins that the chart shows."""
    sizes, mean_confidence, accuracy = _bins(confidence, right)
    return float(np.average(np.abs(mean_confidence - accuracy), weights=sizes))


def reliability_chart(decide: Callable[[float], tuple[Tensor, Tensor]], temperature: float, note: str) -> Chart:
    """`decide(temperature)` gives each decision's confidence, and whether it is right."""
    series = []
    for own, name in {temperature: "calibrated", 1.0: "as trained"}.items():
        decisions = decide(own)
        sizes, confidence, accuracy = _bins(*decisions)
        shown = sizes >= min(5, sizes.max())  # smaller bins are noise
        label = f"{name} (ECE {calibration_error(*decisions):.3f})"
        series.append(Series(label, confidence[shown].tolist(), accuracy[shown].tolist()))
    return Chart("Calibration", "confidence", "share right", series, diagonal=True, note=note, span=(0.5, 1))
