"""Watching each optimiser step: its losses over all ranks, rates and speed."""

import time
from typing import Any

import lightning as L
import torch
from torch import Tensor

from stitchwork.data.dataset import Batch
from stitchwork.errors import NonFiniteLoss
from stitchwork.models import MultiTaskModel
from stitchwork.reports.console import epoch_line, say


class StepWatcher(L.Callback):
    """Adds up the parts of a step, and hands the whole to `on_step`."""

    _shares: Tensor | float = 0.0

    def on_train_batch_end(self, trainer: L.Trainer, model: Any, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self._shares = self._shares + outputs["task_losses"]
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch:
            losses, self._shares = trainer.strategy.reduce(self._shares, reduce_op="sum"), 0.0
            self.on_step(trainer, model, losses.cpu(), batch)

    def on_step(self, trainer: L.Trainer, model: MultiTaskModel, losses: Tensor, batch: Batch) -> None:
        """`losses` holds each task's mean over the step's labelled rows, and is the same on all ranks."""


class Monitor(StepWatcher):
    """Logs training and validation figures, and stops the run at a loss that is not finite."""

    def on_train_start(self, trainer: L.Trainer, model: Any) -> None:
        self._start_window(model)

    def _start_window(self, model: MultiTaskModel) -> None:
        self.sums, self.counts = torch.zeros(2, len(model.spec.tasks), dtype=torch.float64)
        self.rows, self.since = 0, time.perf_counter()

    def on_step(self, trainer: L.Trainer, model: MultiTaskModel, losses: Tensor, batch: Batch) -> None:
        if failed := [task.name for task, loss in zip(model.spec.tasks, losses, strict=True) if not loss.isfinite()]:
            raise NonFiniteLoss(failed, f"at step {trainer.global_step}")
        counts = torch.tensor(batch.step_counts)
        self.sums += losses * counts
        self.counts += counts
        self.rows += batch.step_size
        interval = max(trainer.log_every_n_steps, 1)  # type: ignore[attr-defined]
        if trainer.is_last_batch or trainer.global_step % interval == 0:
            self._log_window(trainer, model)

    def _log_window(self, trainer: L.Trainer, model: MultiTaskModel) -> None:
        means = (self.sums / self.counts).nan_to_num()
        total = model.total_loss(means).item()
        tasks = zip(model.spec.tasks, means.tolist(), self.counts, strict=True)
        figures = {
            "train/loss": total,
            **{f"train/{task.name}/loss": mean for task, mean, count in tasks if count},
            **{f"weight/{task.name}": task.weight for task in model.spec.tasks},
            **{f"lr/{group['part']}": group["lr"] for group in trainer.optimizers[0].param_groups},
            "speed/images_per_second": self.rows / (time.perf_counter() - self.since),
        }
        log(trainer, figures)
        trainer.progress_bar_metrics["loss"] = total
        self._start_window(model)

    def on_validation_start(self, trainer: L.Trainer, model: Any) -> None:
        self.paused = time.perf_counter()

    def on_validation_end(self, trainer: L.Trainer, model: Any) -> None:
        if not trainer.sanity_checking:
            log(trainer, model.scores | model.sharing_figures())
            say(f"epoch {trainer.current_epoch + 1}: {epoch_line(model.spec.tasks, model.scores)}")
            self.since += time.perf_counter() - self.paused


def log(trainer: L.Trainer, figures: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics({**figures, "epoch": trainer.current_epoch}, step=trainer.global_step)
