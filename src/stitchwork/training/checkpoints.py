"""When best.ckpt and last.ckpt are written, and how a run picks up from the latter."""

import math
import signal
import time
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint

from stitchwork.errors import Interrupted, SharedError
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.scoring import Scored
from stitchwork.ranks import on_first_rank
from stitchwork.training.checkpoint_io import FOR_USE
from stitchwork.training.run_folder import BEST, LAST, METRICS, REPORT, add_scores


class RunCheckpoints(Checkpoint):
    """Saves last.ckpt after every epoch, at intervals and on a signal, and best.ckpt on every new best score."""

    def __init__(self, folder: Path, provenance: dict[str, Any], minutes: float, signals: list[int]) -> None:
        self.folder, self.provenance, self.minutes, self.signals = folder, provenance, minutes, signals
        self.position = (0, 0)  # the epoch, and the step within it, that come next
        self.saved_at = time.monotonic()
        self.best_scored: list[Scored] = []  # the best model's validation outputs, if this process has seen them
        # From the file, not from last.ckpt: a kill may fall between the two saves.
        self.best: dict[str, float] = on_first_rank(
            lambda: read_checkpoint(folder / BEST)[KEY]["scores"] if (folder / BEST).exists() else {}
        )

    def on_train_batch_start(self, trainer: L.Trainer, model: L.LightningModule, batch: Any, batch_idx: int) -> None:
        step, part = divmod(batch_idx, trainer.accumulate_grad_batches)
        if step and not part:
            self.position = (trainer.current_epoch, step)
            self._save_last(trainer, due=time.monotonic() - self.saved_at >= 60 * self.minutes)

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.position = (trainer.current_epoch + 1, 0)
        self._save_last(trainer, due=True)

    def on_validation_end(self, trainer: L.Trainer, model: Any) -> None:
        if not trainer.sanity_checking and model.scores.get("val/score", -math.inf) >= self.best_score:
            self.save_best(trainer, model.scores)
            self.best_scored = model.scorer.scored

    @property
    def best_score(self) -> float:
        return self.best.get("val/score", -math.inf)

    def save_best(self, trainer: L.Trainer, scores: dict[str, float]) -> None:
        self.best = scores
        if trainer.is_global_zero:
            for name in (METRICS, REPORT):  # they are about the previous best, and may hold its test scores
                (self.folder / name).unlink(missing_ok=True)
        self._save(trainer, BEST, FOR_USE)
        on_first_rank(lambda: add_scores(self.folder / METRICS, scores))

    def _save_last(self, trainer: L.Trainer, due: bool) -> None:
        # Signals and clocks reach the ranks at different moments, so they decide together.
        wishes = torch.tensor([due, max(self.signals, default=0)], device=trainer.strategy.root_device)
        any_due, stop = trainer.strategy.reduce(wishes, reduce_op="max").tolist()
        if any_due or stop:
            self._save(trainer, LAST)
            self.saved_at = time.monotonic()
        if stop:
            raise Interrupted(
                stop,
                f"Stopped by {signal.Signals(stop).name} after step {trainer.global_step}, and saved in "
                f"{self.folder}. The same command continues the run.",
            )

    def _save(self, trainer: L.Trainer, name: str, storage_options: str | None = None) -> None:
        sound = torch.stack([parameter.isfinite().all() for parameter in trainer.lightning_module.parameters()]).all()
        if not sound:
            raise SharedError(f"The weights are not finite after step {trainer.global_step}. Lower `lr`.")
        trainer.save_checkpoint(self.folder / name, weights_only=False, storage_options=storage_options)

    def on_save_checkpoint(self, trainer: L.Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        progress = {"position": self.position, "stopped_early": trainer.should_stop, "scores": model.scores}
        checkpoint.setdefault(KEY, {}).update(self.provenance, **progress)

    def on_load_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop = checkpoint[KEY]["stopped_early"]
        epoch, step = self.position = checkpoint[KEY]["position"]
        # Lightning's counters stand somewhere inside a hook, and accumulation may have changed. Set them to the
        # position itself: all before it is done, and nothing after it has begun.
        loop, accumulate = checkpoint["loops"]["fit_loop"], trainer.accumulate_grad_batches
        begun = epoch + bool(step)
        epochs = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        loop["epoch_loop.batch_progress"] = {
            "total": dict.fromkeys(epochs, checkpoint["global_step"] * accumulate),
            "current": dict.fromkeys(epochs, step * accumulate),
            "is_last_batch": False,
        }
