"""The `fit` command."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from lightning.pytorch.loggers import Logger

from stitchwork.data.module import ImageData
from stitchwork.data.splits import SPLIT_NAMES
from stitchwork.files import atomic_write, csv_bytes, write_text
from stitchwork.models import MultiTaskModel
from stitchwork.models.checkpoint import read_checkpoint
from stitchwork.ranks import is_first_rank, on_every_rank, on_first_rank
from stitchwork.reports.console import say, score_table, tolerating_failure
from stitchwork.reports.history import HistoryLogger
from stitchwork.reports.html_report import RANGE_TEST_PLOT
from stitchwork.reports.wandb_review import log_range_test
from stitchwork.reports.wandb_run import TolerantWandbLogger, WandbSettings, wandb_run
from stitchwork.training.config import Config, load_config
from stitchwork.training.earlier_runs import pin_sources, starting_weights
from stitchwork.training.finish import finish_run
from stitchwork.training.prepare import build, prepare
from stitchwork.training.range_test import run_range_test
from stitchwork.training.run_folder import BEST, LAST, METRICS, REPORT, RunClaim, identity
from stitchwork.training.train import train
from stitchwork.training.trainer import processes


def fit(*configs: str | Path | Config) -> Path:
    """Train a model, or continue this command's unfinished run. Returns the run's folder."""
    config, sources = pin_sources(load_config(*configs))
    data, model = prepare(config)
    section = config["trainer"]
    with processes(section), ExitStack() as stack:
        claim: Any = on_every_rank(lambda: is_first_rank() and _claim(config, sources, data, stack))
        earlier = on_first_rank(lambda: claim.folder and (claim.folder / LAST).exists() and claim.folder / LAST)
        step = on_every_rank(lambda: _build(model, data, config, earlier))
        folder = on_first_rank(lambda: _begin(claim, config, data))
        counts = ", ".join(f"{len(photos):,} {split}" for split, photos in data.photos.items())
        lines = [f"tasks: {', '.join(config['data']['tasks'])}", f"photos: {counts}", *model.describe()]
        say("\n  ".join([f"{'Continuing' if earlier else 'Starting'} {folder}", *lines]))

        if model.hparams["lr"] == "auto":
            range_test = run_range_test(model, data, config)
            on_first_rank(lambda: range_test.save(folder))
            model.hparams["lr"] = range_test.suggestion
            say(f"  the range test chose lr {range_test.suggestion:g}")
        history = HistoryLogger(folder)
        on_first_rank(lambda: history.rewind(step))
        run = _start_wandb(claim, config, data, stack) if claim and section["logger"] is not False else None
        loggers: list[Logger] = [history, *([TolerantWandbLogger(experiment=run, save_dir=folder)] if run else [])]
        scored, ended = train(model, data, config, folder, loggers, continued=bool(earlier))
        on_first_rank(lambda: finish_run(folder, data, config, scored, run))
        on_first_rank(lambda: claim.mark(finished=ended))
    if is_first_rank():
        say(score_table(data.spec.tasks, json.loads((folder / METRICS).read_bytes()), "val"))
        say(f"The run is in {folder}, and its best model in {folder / BEST}.")
        if (folder / REPORT).exists():
            say(f"The report is {folder / REPORT}.")
    return folder


def _claim(config: Config, sources: dict[str, str], data: ImageData, stack: ExitStack) -> RunClaim:
    root = Path(config["trainer"]["default_root_dir"] or ".")
    essentials = identity(config, data.fingerprints, starting_weights(config))
    return RunClaim(root, essentials, config["trainer"]["max_epochs"] or -1, sources, stack)


def _build(model: MultiTaskModel, data: ImageData, config: Config, earlier: Path | None) -> int:
    """Returns the step that an earlier launch reached, or -1 for a new run."""
    continued = read_checkpoint(earlier) if earlier else None
    build(model, data, config, continued)
    return continued["global_step"] if continued else -1


def _begin(claim: RunClaim, config: Config, data: ImageData) -> Path:
    folder = claim.begin()
    write_text(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    with atomic_write(folder / "split.csv") as file:
        file.write(csv_bytes(pd.DataFrame({"image": data.images, "split": np.array(SPLIT_NAMES)[data.splits]})))
    return folder


def _start_wandb(claim: Any, config: Config, data: ImageData, stack: ExitStack) -> Any:
    folder, settings = claim.folder, WandbSettings(**config["wandb"])
    recorded = {**config, "data_fingerprints": data.fingerprints}

    def best_scores() -> dict[str, float]:
        return json.loads((folder / METRICS).read_bytes()) if (folder / METRICS).exists() else {}

    run = stack.enter_context(wandb_run(settings, folder, claim.state["id"], recorded, best_scores))
    if run and (folder / RANGE_TEST_PLOT).exists():
        with tolerating_failure("W&B", "The range test's plot is in the run folder."):
            log_range_test(run, folder / RANGE_TEST_PLOT)
    return run
