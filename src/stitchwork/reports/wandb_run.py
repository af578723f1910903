"""Logging to Weights & Biases, without ever prompting, hanging or ending a run."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch.loggers import WandbLogger

from stitchwork.reports.console import say, tolerating_failure
from stitchwork.tasks import Task
from stitchwork.tasks.classification import MOST_CLASSES_AT_A_GLANCE

CONNECT_SECONDS = 20
FINISH_SECONDS = 120
STEP_KEY = "trainer/global_step"


@dataclass
class WandbSettings:
    """Where the run goes in Weights & Biases.

    Args:
        project: The W&B project.
        entity: The W&B team or user.
        name: The run's name. Default: that of its folder.
        group: The study that the run is part of. W&B shows its runs together.
        tags: Tags for the run.
        mode: Default: WANDB_MODE, or else online if there is a key and a connection.
        upload_photos: Upload the photos that the model gets most wrong, with their file names.
        upload_checkpoint: Upload best.ckpt as an Artifact.
    """

    project: str = "stitchwork"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    mode: Literal["online", "offline", "disabled"] | None = None
    upload_photos: bool = False
    upload_checkpoint: bool = False


class TolerantWandbLogger(WandbLogger):
    def __init__(self, run: Any, folder: Path, tasks: Sequence[Task]) -> None:
        super().__init__(experiment=run, save_dir=folder)
        self.working = True
        self.many_classes = {
            f"val/{task.name}/": tuple(f"_{name}" for name in task.outputs)
            for task in tasks
            if len(task.outputs) > MOST_CLASSES_AT_A_GLANCE
        }
        self.seen: set[str] = set()

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.working:
            self.working = False
            with tolerating_failure("W&B", "Training goes on, and is logged in the run folder."):
                self._hide_figures_by_class(metrics.keys() - self.seen)
                super().log_metrics(metrics, step)
                self.working = True

    def _hide_figures_by_class(self, keys: set[str]) -> None:
        """W&B draws a panel for every key, so those of a hundred classes would bury the rest. They are still logged."""
        self.seen |= keys
        for key in keys:
            by_class = any(key.startswith(task) and key.endswith(names) for task, names in self.many_classes.items())
            if by_class and "*" not in key:  # which W&B would take for a pattern
                self.experiment.define_metric(key, step_metric=STEP_KEY, hidden=True)


@contextmanager
def wandb_run(
    settings: WandbSettings, folder: Path, run_id: str, config: dict[str, Any], best: Callable[[], dict[str, float]]
) -> Iterator[Any]:
    """The W&B run, or None. The same `run_id` continues the same run. Its summary ends as `best()`."""
    run = _start(settings, folder, run_id, config)
    if run is None:
        yield None
        return
    exit_code = 1
    try:
        yield run
        exit_code = 0
    finally:
        with tolerating_failure("W&B", "metrics.json has the best scores."):
            run.summary.update(best())  # W&B's own summary holds the last values, which the runs table would sort by
        with tolerating_failure("W&B", "The run folder has the whole log."):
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
            group=settings.group,
            tags=settings.tags,
            id=run_id,
            dir=folder,
            config={**config, "git_commit": _git_commit()},
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True, console="off", init_timeout=CONNECT_SECONDS, finish_timeout=FINISH_SECONDS
            ),
        )
        run.define_metric("*", step_metric=STEP_KEY)
        return run

    with tolerating_failure("W&B", "Logging offline instead."):
        if asked == "online" and wandb.login(prompt=False, verify=False):
            run = start("online")
            say(f"W&B: {run.url}")
            return run
    with tolerating_failure("W&B", "Training goes on, and is logged in the run folder."):
        return start("offline")
    return None


def _git_commit() -> str | None:
    """That of the working directory, with `-dirty` if tracked files differ from it."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    return None
