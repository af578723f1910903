"""The `fit` command."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import Logger

from stitchwork.data.module import ImageData
from stitchwork.data.splits import SPLIT_NAMES
from stitchwork.files import atomic_write, csv_bytes, write_text
from stitchwork.models import MultiTaskModel
from stitchwork.models.checkpoint import read_checkpoint
from stitchwork.ranks import is_first_rank, on_every_rank, on_first_rank
from stitchwork.reports.console import say, score_table, tolerating_failure
from stitchwork.reports.history import HistoryLogger
from stitchwork.reports.plots import RANGE_TEST_PLOT
from stitchwork.reports.wandb_review import log_range_test
from stitchwork.reports.wandb_run import TolerantWandbLogger, WandbSettings, wandb_run
from stitchwork.training.config import Config, load_config
from stitchwork.training.config_file import config_text
from stitchwork.training.earlier_runs import pin_sources, starting_weights
from stitchwork.training.finish import finish_run
from stitchwork.training.prepare import build, prepare
from stitchwork.training.range_test import run_range_test
from stitchwork.training.run_folder import BEST, LAST, METRICS, REPORT, RunClaim, identity, read_scores
from stitchwork.training.train import train
from stitchwork.training.trainer import processes


def fit(*configs: str | Path | Config) -> Path:
    """Train a model, or continue the unfinished run of the same command. Returns the run's folder."""
    config, sources = pin_sources(load_config(*configs))
    data, model = prepare(config)
    with processes(config["trainer"]), ExitStack() as stack:
        claim: Any = on_every_rank(lambda: is_first_rank() and _claim(config, sources, data, stack))
        earlier = on_first_rank(lambda: claim.folder and (claim.folder / LAST).exists() and claim.folder / LAST)
        step = on_every_rank(lambda: build_or_restore(model, data, config, earlier))
        folder = on_first_rank(lambda: _begin(claim, config, data))
        counts = ", ".join(f"{len(photos):,} {split}" for split, photos in data.photos.items())
        lines = [f"tasks: {', '.join(config['data']['tasks'])}", f"{data.unit}: {counts}", *model.describe()]
        say("\n  ".join([f"{'Continuing' if earlier else 'Starting'} {folder}", *lines]))
        settle_rate(model, data, config, folder)
        best_scores = partial(read_scores, folder / METRICS)
        loggers, run = start_logging(folder, step, claim and claim.state["id"], config, data, best_scores, stack)
        scored, ended = train(model, data, config, folder, loggers, continued=bool(earlier))
        on_first_rank(lambda: finish_run(folder, data, config, scored, run))
        on_first_rank(lambda: claim.mark(finished=ended))
    if is_first_rank():
        say(score_table(data.spec.tasks, best_scores(), "val"))
        say(f"The run is in {folder}, and its best model in {folder / BEST}.")
        if (folder / REPORT).exists():
            say(f"The report is {folder / REPORT}.")
    return folder


def build_or_restore(model: MultiTaskModel, data: ImageData, config: Config, earlier: Path | None) -> int:
    """Returns the step that an earlier launch reached, or -1 for a new run."""
    continued = read_checkpoint(earlier) if earlier else None
    build(model, data, config, continued)
    return continued["global_step"] if continued else -1


def settle_rate(model: MultiTaskModel, data: ImageData, config: Config, folder: Path) -> None:
    if model.hparams["lr"] == "auto":
        range_test = run_range_test(model, data, config)
        on_first_rank(lambda: range_test.save(folder))
        model.hparams["lr"] = range_test.suggestion
        say(f"  the range test chose lr {range_test.suggestion:g}")


def start_logging(
    folder: Path,
    step: int,
    run_id: str,
    config: Config,
    data: ImageData,
    summary: Callable[[], dict[str, float]],
    stack: ExitStack,
) -> tuple[list[Logger], Any]:
    """The loggers for a run that picks up at `step`, and its W&B run, which only the first rank can have."""
    history = HistoryLogger(folder)
    on_first_rank(lambda: history.rewind(step))
    if not is_first_rank() or config["trainer"]["logger"] is False:
        return [history], None
    recorded = {**config, "data_fingerprints": data.fingerprints}
    run = stack.enter_context(wandb_run(WandbSettings(**config["wandb"]), folder, run_id, recorded, summary))
    if run and (folder / RANGE_TEST_PLOT).exists():
        with tolerating_failure("W&B", "The range test's plot is in the run folder."):
            log_range_test(run, folder / RANGE_TEST_PLOT)
    return [history, *([TolerantWandbLogger(run, folder, data.spec.tasks)] if run else [])], run


def _claim(config: Config, sources: dict[str, str], data: ImageData, stack: ExitStack) -> RunClaim:
    root = Path(config["trainer"]["default_root_dir"] or ".")
    essentials = identity(config, data.fingerprints, starting_weights(config))
    return RunClaim(root, essentials, config["trainer"]["max_epochs"] or -1, sources, stack)


def _begin(claim: RunClaim, config: Config, data: ImageData) -> Path:
    folder = claim.begin()
    write_text(folder / "config.yaml", config_text(config))
    with atomic_write(folder / "split.csv") as file:
        file.write(csv_bytes(pd.DataFrame({"image": data.images, "split": np.array(SPLIT_NAMES)[data.splits]})))
    return folder
