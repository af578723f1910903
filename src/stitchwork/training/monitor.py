"""Watching each optimiser step: its losses over all ranks, rates and speed."""

import time
from typing import Any, NamedTuple

import lightning as L
import torch
from torch import Tensor

from stitchwork.data.dataset import Batch
from stitchwork.errors import NonFiniteLoss, SharedError
from stitchwork.models import MultiTaskModel
from stitchwork.models.steps import ends_step, is_logged
from stitchwork.reports.console import epoch_line, say

MOST_UNSEEN_STEPS = 50


class StepLosses(NamedTuple):
    number: int
    losses: Tensor  # each task's mean over the step's labelled rows
    counts: tuple[int, ...]
    rows: int


class StepWatcher(L.Callback):
    """Adds up the parts of each step on the device, so that only `fetch` waits for it and for the other ranks."""

    def __init__(self) -> None:
        self._shares: Any = 0.0
        self.unseen: list[StepLosses] = []

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._shares = self._shares + outputs["task_losses"]
        if ends_step(trainer, batch_idx):
            self.unseen.append(StepLosses(trainer.global_step, self._shares, batch.step_counts, batch.step_size))
            self._shares = 0.0
            self.on_step(trainer, model, batch_idx)

    def on_step(self, trainer: L.Trainer, model: MultiTaskModel, batch_idx: int) -> None:
        """After each optimiser step."""

    def fetch(self, trainer: L.Trainer) -> list[StepLosses]:
        """The steps since the last call, which all ranks make together and which gives them the same."""
        steps, self.unseen = self.unseen, []
        if not steps:
            return []
        sums = trainer.strategy.reduce(torch.stack([step.losses for step in steps]), reduce_op="sum").cpu()
        return [step._replace(losses=losses) for step, losses in zip(steps, sums, strict=True)]


class Monitor(StepWatcher):
    """Logs training and validation figures. A loss that is not finite stops the run before anything is saved."""

    def on_train_start(self, trainer: L.Trainer, model: Any) -> None:
        self._start_window(model)

    def _start_window(self, model: MultiTaskModel) -> None:
        self.sums, self.counts = torch.zeros(2, len(model.spec.tasks), dtype=torch.float64)
        self.rows, self.since = 0, time.perf_counter()

    def on_step(self, trainer: L.Trainer, model: MultiTaskModel, batch_idx: int) -> None:
        logged = is_logged(trainer, trainer.global_step, batch_idx)
        if logged or len(self.unseen) >= MOST_UNSEEN_STEPS:
            self._catch_up(trainer, model)
        if logged:
            self._log_window(trainer, model)

    def _catch_up(self, trainer: L.Trainer, model: Any) -> None:
        for step in self.fetch(trainer):
            finite = step.losses.isfinite().tolist()
            if failed := [task.name for task, sound in zip(model.spec.tasks, finite, strict=True) if not sound]:
                raise NonFiniteLoss(failed, f"at step {step.number}")
            counts = torch.tensor(step.counts)
            self.sums += step.losses * counts
            self.counts += counts
            self.rows += step.rows

    def on_train_epoch_end(self, trainer: L.Trainer, model: Any) -> None:
        self._catch_up(trainer, model)

    def on_save_checkpoint(self, trainer: L.Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        self._catch_up(trainer, model)

    def on_exception(self, trainer: L.Trainer, model: Any, exception: BaseException) -> None:
        """Something may trip over spoilt weights before the loss that spoilt them is seen, which says more."""
        if isinstance(exception, SharedError if trainer.world_size > 1 else Exception):  # one rank cannot fetch alone
            self._catch_up(trainer, model)

    def _log_window(self, trainer: L.Trainer, model: MultiTaskModel) -> None:
        means = (self.sums / self.counts).nan_to_num()
        total = model.total_loss(means).item()
        tasks = zip(model.spec.tasks, means.tolist(), self.counts, strict=True)
        figures = {
            "train/loss": total,
            **{f"train/{task.name}/loss": mean for task, mean, count in tasks if count},
            **model.balancing_figures(),
            **{f"lr/{group['part']}": group["lr"] for group in trainer.optimizers[0].param_groups},
            "speed/images_per_second": self.rows / (time.perf_counter() - self.since),
        }
        log(trainer, figures)
        trainer.progress_bar_metrics["loss"] = total
        self._start_window(model)

    def on_validation_start(self, trainer: L.Trainer, model: Any) -> None:
        self._catch_up(trainer, model)
        self.paused = time.perf_counter()

    def on_validation_end(self, trainer: L.Trainer, model: Any) -> None:
        if not trainer.sanity_checking:
            log(trainer, model.scores | model.sharing_figures())
            say(f"epoch {trainer.current_epoch + 1}: {epoch_line(model.spec.tasks, model.scores)}")
            self.since += time.perf_counter() - self.paused


def log(trainer: L.Trainer, figures: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({**figures, "epoch": trainer.current_epoch}, step=trainer.global_step)
