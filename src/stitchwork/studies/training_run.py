"""One training within a study. It leaves its figures, and no checkpoint unless another training starts from it."""

import gc
import hashlib
import json
import math
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import lightning as L

from stitchwork.data.loading import STOP_SIGNALS
from stitchwork.data.sources import Rows
from stitchwork.errors import Interrupted, StitchworkError
from stitchwork.files import remove_partial_files, write_json, write_text
from stitchwork.models import MultiTaskModel
from stitchwork.ranks import on_every_rank, on_first_rank
from stitchwork.studies.processes import in_processes, stop_if_signalled
from stitchwork.studies.rows import prepare_rows
from stitchwork.training.checkpoint_io import FOR_USE
from stitchwork.training.checkpoints import RunCheckpoints, TimeIsUp
from stitchwork.training.config import Config
from stitchwork.training.config_file import config_text
from stitchwork.training.evaluate import score
from stitchwork.training.fit import build_or_restore, settle_rate, start_logging
from stitchwork.training.run_folder import LAST
from stitchwork.training.train import run_trainer, validates_all_rows
from stitchwork.training.trainer import processes

RESULT, WEIGHTS, LOG = "result.json", "weights.ckpt", "log.txt"
SECONDS_BETWEEN_EPOCH_SAVES = 60

Scores = dict[str, float]
Judge = Callable[[int, Scores], bool]
"""Whether to give up, from the percentage of the steps that is done and the best validation's scores so far."""


def read_result(folder: Path) -> dict[str, Any] | None:
    return json.loads((folder / RESULT).read_bytes()) if (folder / RESULT).exists() else None


class Progress(RunCheckpoints):
    """Keeps the best validation's scores but not its weights, and saves last.ckpt only when there is work to lose."""

    def __init__(self, *args: Any, judge: Judge | None, metric: str) -> None:
        super().__init__(*args)
        self.judge, self.metric, self.began = judge, metric, time.monotonic()
        self.curve: list[list[float]] = []
        self.pruned = False

    def on_train_epoch_end(self, trainer: L.Trainer, model: L.LightningModule) -> None:
        self.position = (trainer.current_epoch + 1, 0)
        interval = min(SECONDS_BETWEEN_EPOCH_SAVES, 60 * self.minutes)
        self._save_last(trainer, due=time.monotonic() - self.saved_at >= interval)

    def keep_if_best(self, trainer: L.Trainer, model: Any) -> None:
        self.validated_step = trainer.global_step
        self.note(model.scores)
        # Never 0, which a search over folds would take for the end of the fold before.
        done = max(round(100 * trainer.global_step / trainer.estimated_stepping_batches), 1)
        if self.metric in self.best:
            self.curve.append([done, self.best[self.metric]])
        if self.judge and on_first_rank(partial(self.judge, done, self.best)):
            self.pruned = trainer.should_stop = True

    def note(self, scores: Scores) -> None:
        if scores.get("val/score", -math.inf) >= self.best.get("val/score", -math.inf):
            self.best = scores

    def save_weights(self, trainer: L.Trainer) -> None:
        self._save(trainer, WEIGHTS, FOR_USE)

    def state_dict(self) -> dict[str, Any]:
        seconds = time.monotonic() - self.began
        return {"best": self.best, "curve": self.curve, "pruned": self.pruned, "seconds": seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.curve, self.pruned = state["best"], state["curve"], state["pruned"]
        self.began -= state["seconds"]


@dataclass
class TrainingRun:
    name: str
    folder: Path
    config: Config
    rows: Rows
    tasks: Sequence[str] = ()  # all, if none is named
    metric: str = "val/score"  # the one whose course is kept
    judge: Judge | None = None
    measure: Callable[[MultiTaskModel], dict[str, Any]] | None = None  # of the final model, just validated
    keep_weights: bool = False

    def result(self, own_process: bool) -> dict[str, Any]:
        """Trains, or trains on, unless that is done. All output goes to the folder's log."""
        if read_result(self.folder) is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            remove_partial_files(self.folder)
            write_text(self.folder / "config.yaml", config_text(self.config))
            with (self.folder / LOG).open("a", buffering=1, encoding="utf-8") as log:
                self._train_apart(log) if own_process else self._train_here(log)
        if (result := read_result(self.folder)) is None:
            raise TimeIsUp
        return result

    def _train_here(self, log: Any) -> None:
        try:
            with redirect_stdout(log), redirect_stderr(log):
                self.train()
        except Interrupted as stop:
            stop_if_signalled([stop.exit_code - 128])
        except Exception:
            traceback.print_exc(file=log)
            raise
        finally:
            gc.collect()  # a Trainer and its model refer to each other, and hold device memory and loader processes

    def _train_apart(self, log: Any) -> None:
        start = (self.folder / LOG).stat().st_size
        (code,) = in_processes(self.train, [{}], log)
        stop_if_signalled([number for number in STOP_SIGNALS if code in (128 + number, -number)])
        if code and read_result(self.folder) is None:
            lines = (self.folder / LOG).read_bytes()[start:].decode(errors="replace").strip().splitlines()
            errors = [line.partition("Error: ")[2] for line in lines if "Error: " in line]
            ending = f"by {signal.Signals(-code).name}, perhaps for lack of memory" if code < 0 else f"with code {code}"
            raise StitchworkError(errors[0] if errors else f"Its process ended {ending}.")

    def train(self) -> None:
        config, folder = self.config, self.folder
        data, model = prepare_rows(config, self.rows, self.tasks)
        with processes(config["trainer"]), ExitStack() as stack:
            earlier = on_first_rank(lambda: folder / LAST if (folder / LAST).exists() else None)
            step = on_every_rank(lambda: build_or_restore(model, data, config, earlier))
            settle_rate(model, data, config, folder)
            run_id, summary = hashlib.sha256(bytes(folder.absolute())).hexdigest()[:12], Scores()
            named = config | {"wandb": config["wandb"] | {"name": self.name}}
            loggers, _ = start_logging(folder, step, run_id, named, data, lambda: summary, stack)
            keeper = partial(Progress, judge=self.judge, metric=self.metric)
            trainer, progress, ended = run_trainer(model, data, config, folder, loggers, bool(earlier), keeper)
            if not ended:
                return
            if self.keep_weights:
                progress.save_weights(trainer)
            is_scored = model.scores and progress.validated_step == trainer.global_step
            if not progress.pruned and not (is_scored and validates_all_rows(trainer)):
                progress.best = progress.best if validates_all_rows(trainer) else {}
                progress.note(score(model, data, "val", config["trainer"]))
            summary |= model.scores if self.measure else progress.best
            result = progress.state_dict() | {"steps": trainer.global_step}
            on_first_rank(lambda: write_json(folder / RESULT, result | (self.measure(model) if self.measure else {})))
            on_first_rank(lambda: (folder / LAST).unlink(missing_ok=True))
        stop_if_signalled(progress.signals)  # one that came after the last step
