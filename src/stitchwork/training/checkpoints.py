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


class TimeIsUp(Exception):
    """`trainer.max_time` has passed. Lightning's own timer would end the epoch, and so skip the rest of it."""


class RunCheckpoints(Checkpoint):
    """Saves last.ckpt after every epoch, at intervals and on a signal, and best.ckpt on every new best score."""

    def __init__(
        self, folder: Path, provenance: dict[str, Any], minutes: float, seconds_left: float | None, signals: list[int]
    ) -> None:
        self.folder, self.provenance, self.minutes, self.signals = folder, provenance, minutes, signals
        self.position = (0, 0)  # the epoch, and the step within it, that come next
        self.saved_at = time.monotonic()
        self.deadline = self.saved_at + (math.inf if seconds_left is None else seconds_left)
        self.validated_step = -1
        self.best_scored: list[Scored] = []  # the best model's validation outputs, if this process has seen them
        # From the file, not from last.ckpt: a kill may fall between the two saves.
        self.best: dict[str, float] = on_first_rank(
            lambda: read_checkpoint(folder / BEST)[KEY]["scores"] if (folder / BEST).exists() else {}
        )

    def on_train_batch_start(self, trainer: L.Trainer, model: L.LightningModule, batch: Any, batch_idx: int) -> None:
        step, part = divmod(batch_idx, trainer.accumulate_grad_batches)
        if not part and (trainer.current_epoch, step) != self.position:
            self.position = (trainer.current_epoch, step)
            self._save_last(trainer, due=time.monotonic() - self.saved_at >= 60 * self.minutes)

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.position = (trainer.current_epoch + 1, 0)
        self._save_last(trainer, due=True)

    def on_validation_end(self, trainer: L.Trainer, model: Any) -> None:
        if not trainer.sanity_checking:
            self.keep_if_best(trainer, model)

    def keep_if_best(self, trainer: L.Trainer, model: Any) -> None:
        """For a model that has just been validated."""
        self.validated_step = trainer.global_step
        if model.scores.get("val/score", -math.inf) < self.best.get("val/score", -math.inf):
            return
        self.best, self.best_scored = model.scores, model.scorer.scored
        if trainer.is_global_zero:
            for name in (METRICS, REPORT):  # they are about the previous best, and may hold its test scores
                (self.folder / name).unlink(missing_ok=True)
        self._save(trainer, BEST, FOR_USE)
        on_first_rank(lambda: add_scores(self.folder / METRICS, self.best))

    def _save_last(self, trainer: L.Trainer, due: bool) -> None:
        # Signals and clocks reach the ranks at different moments, so they decide together.
        wishes = [due, max(self.signals, default=0), time.monotonic() >= self.deadline]
        if trainer.world_size > 1:  # alone, there is no need to wait for the device
            on_device = torch.tensor(wishes, device=trainer.strategy.root_device)
            wishes = trainer.strategy.reduce(on_device, reduce_op="max").tolist()
        any_due, stop, late = wishes
        if any_due or stop or late:
            self._save(trainer, LAST)
            self.saved_at = time.monotonic()
        if stop:
            raise Interrupted(
                stop,
                f"Stopped by {signal.Signals(stop).name} after step {trainer.global_step}, and saved in "
                f"{self.folder}. The same command continues the run.",
            )
        if late:
            raise TimeIsUp

    def _save(self, trainer: L.Trainer, name: str, storage_options: str | None = None) -> None:
        sound = torch.stack([parameter.isfinite().all() for parameter in trainer.lightning_module.parameters()]).all()
        if not sound:
            raise SharedError(f"The weights are not finite after step {trainer.global_step}. Lower `lr`.")
        trainer.save_checkpoint(self.folder / name, weights_only=False, storage_options=storage_options)

    def on_save_checkpoint(self, trainer: L.Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        progress = {"position": self.position, "stopped_early": trainer.should_stop, "scores": model.scores}
        checkpoint.setdefault(KEY, {}).update(self.provenance, **progress, validated_step=self.validated_step)

    def on_load_checkpoint(self, trainer: L.Trainer, model: L.LightningModule, checkpoint: dict[str, Any]) -> None:
        trainer.should_stop, self.validated_step = checkpoint[KEY]["stopped_early"], checkpoint[KEY]["validated_step"]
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
