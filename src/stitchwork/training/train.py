"""Running the Trainer for one run folder, until its end, its time limit or a signal."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import lightning as L
from lightning.pytorch.callbacks import EarlyStopping, Timer
from lightning.pytorch.loggers import Logger

from stitchwork.data.module import ImageData
from stitchwork.errors import NonFiniteLoss, SharedError, require
from stitchwork.models import MultiTaskModel
from stitchwork.models.loading import load_model
from stitchwork.models.scoring import Scored
from stitchwork.reports.console import epoch_line, say
from stitchwork.training.averaging import MovingAverage
from stitchwork.training.checkpoints import RunCheckpoints, TimeIsUp
from stitchwork.training.config import Config, with_absolute_paths
from stitchwork.training.evaluate import score
from stitchwork.training.feature_cache import FeatureCache
from stitchwork.training.monitor import Monitor, log
from stitchwork.training.run_folder import BEST, LAST
from stitchwork.training.signals import noting_signals
from stitchwork.training.trainer import make_trainer

Keeper = TypeVar("Keeper", bound=RunCheckpoints)


class _FreeGradients(L.Callback):
    """Lightning keeps a step's gradients through the next forward pass, when memory is scarcest."""

    def on_train_batch_start(self, trainer: L.Trainer, model: L.LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0:
            trainer.optimizers[0].zero_grad()


def optional_callbacks(config: Config) -> list[L.Callback]:
    patience, decay = config["early_stopping"], config["average_weights"]
    require(patience is None or patience > 0, f"early_stopping must be 1 or more, but is {patience}.")
    callbacks: list[L.Callback] = [] if decay is None else [MovingAverage(decay)]
    if patience:
        callbacks.append(EarlyStopping("val/score", mode="max", patience=patience, check_on_train_epoch_end=False))
    return callbacks


def run_trainer(
    model: MultiTaskModel,
    data: ImageData,
    config: Config,
    folder: Path,
    loggers: Sequence[Logger],
    continued: bool,
    keeper: Callable[..., Keeper],
) -> tuple[L.Trainer, Keeper, bool]:
    """`keeper` makes the callback that saves checkpoints. The flag says whether the run reached its end."""
    section, ended = config["trainer"], True
    provenance = {"config": with_absolute_paths(config), "split": data.record, "fingerprints": data.fingerprints}
    seconds = Timer(section["max_time"]).time_remaining()
    with noting_signals() as signals:
        checkpoints = keeper(folder, provenance, config["checkpoint_minutes"], seconds, signals)
        callbacks: list[L.Callback] = [FeatureCache(data, section), _FreeGradients(), Monitor()]
        callbacks += [*optional_callbacks(config), checkpoints]
        trainer = make_trainer(
            section, callbacks, loggers, model.plan.is_gradual, default_root_dir=folder, max_time=None
        )
        try:
            trainer.fit(model, datamodule=data, ckpt_path=folder / LAST if continued else None)
        except NonFiniteLoss as error:
            kept = f"The last good state is in {folder / LAST}." if (folder / LAST).exists() else "Nothing was saved."
            raise SharedError(f"{error} {kept}") from error
        except TimeIsUp:
            say(f"trainer.max_time is up after step {trainer.global_step}. The same command trains on.")
            ended = False
    return trainer, checkpoints, ended


def train(
    model: MultiTaskModel, data: ImageData, config: Config, folder: Path, loggers: Sequence[Logger], continued: bool
) -> tuple[list[Scored], bool]:
    """Returns what the best model gives on the whole validation split, and whether the run reached its end."""
    section = config["trainer"]
    trainer, checkpoints, ended = run_trainer(model, data, config, folder, loggers, continued, RunCheckpoints)
    if not checkpoints.best or (ended and checkpoints.validated_step != trainer.global_step):
        # The last steps came after the last validation, and may well have made the best model.
        model.scores = score(last := load_model(folder / LAST), data, "val", section)
        model.scorer = last.scorer
        log(trainer, model.scores)
        say(f"step {trainer.global_step}: {epoch_line(model.spec.tasks, model.scores)}")
        checkpoints.keep_if_best(trainer, model)
    if checkpoints.best_scored and validates_all_rows(trainer):
        return checkpoints.best_scored, ended
    score(best := load_model(folder / BEST), data, "val", section)
    return best.scorer.scored, ended


def validates_all_rows(trainer: L.Trainer) -> bool:
    return isinstance(trainer.limit_val_batches, float) and trainer.limit_val_batches == 1.0
