"""The learning-rate range test (Smith, 2017)."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import lightning as L
import numpy as np
import pandas as pd

from stitchwork.data.module import ImageData
from stitchwork.errors import SharedError
from stitchwork.files import atomic_write, write_json
from stitchwork.models import MultiTaskModel
from stitchwork.reports.plots import RANGE_TEST_PLOT, range_test_figure
from stitchwork.training.config import Config
from stitchwork.training.feature_cache import FeatureCache
from stitchwork.training.monitor import StepWatcher
from stitchwork.training.trainer import make_trainer, placement

RATES = np.geomspace(1e-5, 10, 90).tolist()
SMOOTHING_STEPS = 3.0
NEARLY_LOWEST = 0.02  # of the whole fall
STEP_OPTIONS = ("precision", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm")


@dataclass
class RangeTest:
    rates: list[float]
    total: list[float]  # this and `by_task` are smoothed
    by_task: dict[str, list[float]]
    suggestion: float

    @classmethod
    def from_losses(cls, losses: pd.DataFrame, weights: list[float]) -> Self:
        """`losses` has a row per step and a column per task, with NaN where a step had no label."""
        # The window is centred: a trailing average would move the minimum to higher rates.
        window = losses.rolling(19, win_type="gaussian", center=True, min_periods=1)
        smooth = window.mean(std=SMOOTHING_STEPS).ffill().bfill().fillna(0.0)
        total = smooth.to_numpy() @ weights
        rates = RATES[: len(total)]
        # The first rate that comes close to the lowest loss: the valley's floor is flat and noisy.
        fall = total[: total.argmin() + 1].max() - total.min()
        suggestion = float(f"{rates[np.argmax(total <= total.min() + NEARLY_LOWEST * fall)]:.2g}")
        return cls(rates, total.tolist(), {str(name): own.tolist() for name, own in smooth.items()}, suggestion)

    def save(self, folder: Path) -> None:
        write_json(folder / "lr_find.json", vars(self))
        with atomic_write(folder / RANGE_TEST_PLOT) as file:
            range_test_figure(**vars(self)).savefig(file, format="png")


class _Sweep(StepWatcher):
    """Records the losses, and stops once they have clearly blown up."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[list[float]] = []
        self.totals: list[float] = []

    def on_step(self, trainer: L.Trainer, model: MultiTaskModel, batch_idx: int) -> None:
        ((_, losses, counts, _),) = self.fetch(trainer)
        self.totals.append(model.total_loss(losses).item())
        if math.isfinite(self.totals[-1]):
            self.losses.append([loss if n else math.nan for loss, n in zip(losses.tolist(), counts, strict=True)])
        start = np.mean(self.totals[:10])
        blown_up = len(self.totals) > 20 and np.median(self.totals[-5:]) > start + abs(start)
        trainer.should_stop = bool(blown_up) or not math.isfinite(self.totals[-1])


def run_range_test(model: MultiTaskModel, data: ImageData, config: Config) -> RangeTest:
    """Train a copy of the model at rising rates. The groups keep their ratios, and the model is left untouched."""
    probe, sweep = copy.deepcopy(model), _Sweep()
    probe.sweep = RATES
    section = placement(config["trainer"]) | {key: config["trainer"][key] for key in STEP_OPTIONS}
    trainer = make_trainer(
        section,
        [FeatureCache(data, config["trainer"]), sweep],
        max_epochs=-1,
        max_steps=len(RATES),
        limit_val_batches=0,
    )
    trainer.fit(probe, datamodule=data)
    if not sweep.losses:
        raise SharedError("The loss is not finite before any training. Check the weights, or use `precision: 32-true`.")
    losses = pd.DataFrame(sweep.losses, columns=[task.name for task in model.spec.tasks])
    return RangeTest.from_losses(losses, [task.weight for task in model.spec.tasks])
