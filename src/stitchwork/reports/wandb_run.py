"""Logging to Weights & Biases, without ever prompting, hanging or ending a run."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from stitchwork.reports.console import say

CONNECT_SECONDS = 20
FINISH_SECONDS = 120


@dataclass
class WandbSettings:
    """Where the run goes in Weights & Biases.

    Args:
        project: The W&B project.
        entity: The W&B team or user.
        name: The run's name. Default: that of its folder.
        tags: Tags for the run.
        mode: Default: WANDB_MODE if set; else online if there is a key and a connection, and offline if not.
    """

    project: str = "stitchwork"
    entity: str | None = None
    name: str | None = None
    tags: list[str] = field(default_factory=list)
    mode: Literal["online", "offline", "disabled"] | None = None


@contextmanager
def tolerating_wandb_failure(consequence: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever went wrong in there, the training matters more
        say(f"W&B failed ({str(error).strip().partition(chr(10))[0][:200]}). {consequence}")


class TolerantWandbLogger(WandbLogger):
    working = True

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.working:
            self.working = False
            with tolerating_wandb_failure("Training goes on, and is logged in the run folder."):
                super().log_metrics(metrics, step)
                self.working = True


@contextmanager
def wandb_loggers(
    settings: WandbSettings, folder: Path, run_id: str, config: dict[str, Any]
) -> Iterator[list[WandbLogger]]:
    """A logger for this run, or none. The same `run_id` continues the same W&B run."""
    run = _start(settings, folder, run_id, config)
    if run is None:
        yield []
        return
    exit_code = 1
    try:
        yield [TolerantWandbLogger(experiment=run, save_dir=folder)]
        exit_code = 0
    finally:
        with tolerating_wandb_failure("The run folder has the whole log."):
            offline = run.offline
            run.finish(exit_code)
            if offline:
                records = f"{shlex.quote(str(folder))}/wandb/offline-*"
                say(f"W&B logged offline. To upload it: wandb login && wandb sync {records}")


def _start(settings: WandbSettings, folder: Path, run_id: str, config: dict[str, Any]) -> Any:
    asked = settings.mode or os.environ.get("WANDB_MODE", "online")
    if asked == "disabled":
        return None
    import wandb  # takes a second, which other commands need not wait for

    def start(mode: Literal["online", "offline"]) -> Any:
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            name=settings.name or folder.name,
            tags=settings.tags,
            id=run_id,
            dir=folder,
            config=config,
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True, console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS
            ),
        )
        run.define_metric("*", step_metric="trainer/global_step")
        return run

    with tolerating_wandb_failure("Logging offline instead."):
        if asked == "online" and wandb.login(prompt=False, verify=False):
            run = start("online")
            say(f"W&B: {run.url}")
            return run
    with tolerating_wandb_failure("Training goes on, and is logged in the run folder."):
        return start("offline")
    return None
