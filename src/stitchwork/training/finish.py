"""What follows training: calibrating the best model, then showing it in the report and in W&B."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stitchwork.data.module import ImageData
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.loading import model_from_checkpoint
from stitchwork.models.scoring import Scored, split_scores
from stitchwork.reports.console import tolerating_failure
from stitchwork.reports.html_report import write_report
from stitchwork.reports.review import review_split
from stitchwork.reports.wandb_review import log_checkpoint, log_review
from stitchwork.training.checkpoint_io import AtomicCheckpointIO
from stitchwork.training.config import Config
from stitchwork.training.run_folder import BEST, METRICS, REPORT, add_scores


def finish_run(folder: Path, data: ImageData, config: Config, scored: Sequence[Scored], wandb_run: Any) -> None:
    """`scored` is what the best model gave on the validation split. For rank 0 alone."""
    checkpoint = read_checkpoint(folder / BEST)
    # From the tasks as configured, so that a run that is finished twice is not calibrated twice.
    tasks = copy.deepcopy(data.spec.tasks)
    for task, (rows, outputs, targets) in zip(tasks, scored, strict=True):
        if len(rows):
            task.calibrate(outputs, targets)
    # The checkpoint's own scores stay as they were: an extended run compares its epochs with them.
    checkpoint[KEY]["spec"] = replace(data.spec, tasks=tasks).to_plain()
    AtomicCheckpointIO().save_checkpoint(checkpoint, folder / BEST)
    add_scores(folder / METRICS, split_scores(tasks, scored, "val"))

    if wandb_run and config["wandb"]["upload_checkpoint"]:
        with tolerating_failure("W&B", "The checkpoint is in the run folder."):
            log_checkpoint(wandb_run, folder / BEST)
    if not (config["report"] or wandb_run):
        return
    with tolerating_failure("The report", "The model and its scores are saved. `validate` tries again."):
        model, upload_photos = model_from_checkpoint(checkpoint), config["wandb"]["upload_photos"]
        review = review_split(model, data, "val", scored, photos=config["report"] or upload_photos)
        if wandb_run:
            with tolerating_failure("W&B", "The report has the tables and plots."):
                log_review(wandb_run, model, review, upload_photos)
        if config["report"]:
            write_report(folder / REPORT, model, checkpoint["epoch"], checkpoint["global_step"], {"val": review})
