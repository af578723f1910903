"""A study's folder, and getting its trials done by any number of processes that share it."""

import gc
import hashlib
import json
import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch.callbacks import Timer

from stitchwork.errors import abridge, require
from stitchwork.files import write_json, write_text
from stitchwork.reports.console import say
from stitchwork.studies.costs import duration
from stitchwork.studies.processes import in_processes, share_machine
from stitchwork.studies.rows import Pool, StudyData
from stitchwork.studies.trial import Trial
from stitchwork.training.checkpoints import TimeIsUp
from stitchwork.training.config import Config
from stitchwork.training.config_file import config_text
from stitchwork.training.earlier_runs import starting_weights
from stitchwork.training.run_folder import FORMAT, STUDY, differences, identity, link_as_latest, read_state
from stitchwork.training.trainer import make_trainer, placement, processes

BEST_CONFIG = "best.yaml"
MOST_JOBS = 256
NOTABLE_SECONDS = 5


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def config_identity(config: Config, data: StudyData) -> dict[str, Any]:
    """Unlike a run, a study cannot be given more epochs, since its finished trials have kept no weights."""
    essentials = identity(config, data.fingerprints, starting_weights(config))
    settings = {key: value for key, value in essentials.items() if value is not None}  # new settings default to null
    return settings | {"trainer.max_epochs": config["trainer"]["max_epochs"]}


@contextmanager
def _quick_collections() -> Iterator[None]:
    """Each training ends with a garbage collection, which then need not look at all that the libraries hold."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


class Study:
    """The folder is named after all that decides the trials' results, so that separate launches agree on it."""

    def __init__(self, kind: str, config: Config, data: StudyData, settings: dict[str, Any], jobs: int | None) -> None:
        section = config["trainer"]
        require(jobs is None or 0 < jobs <= MOST_JOBS, f"jobs must be from 1 to {MOST_JOBS}, but is {jobs}.")
        require(section["num_nodes"] == 1, "A trial runs on one node. Start the same command on each node instead.")
        with processes(placement(section) | {"devices": 1, "strategy": "auto"}):
            pass  # which refuses a launcher that has started several ranks
        self.kind, self.began, self.pool = kind, time.time(), Pool.of(data)
        limit = Timer(section["max_time"]).time_remaining()
        self.deadline = math.inf if limit is None else self.began + limit
        self.identity = config_identity(config, data) | settings | {"groups": digest(self.pool.groups.tolist())}
        self.folder = Path(section["default_root_dir"] or ".") / f"{kind}-{digest(self.identity)}"

        self.devices = 1 if section["devices"] == "auto" else section["devices"]
        trainer = make_trainer(placement(section) | {"devices": self.devices})
        self.device, self.ranks = trainer.strategy.root_device, trainer.num_devices
        self.distributed = trainer.strategy.launcher is not None
        self.gpus = torch.cuda.device_count() if self.device.type == "cuda" and isinstance(self.devices, int) else 0
        self.jobs = jobs or max(self.gpus // self.ranks, 1)

    def placed(self, config: Config) -> Config:
        """The config of a training that is about to start."""
        left = self.deadline - time.time()
        place = {"devices": self.devices, "max_time": {"seconds": max(int(left), 0)} if left < math.inf else None}
        wandb = config["wandb"] | {"group": config["wandb"]["group"] or self.folder.name}
        return config | {"trainer": config["trainer"] | place, "wandb": wandb}

    def begin(self, sources: dict[str, str], plan: Sequence[str], trials: Sequence[Trial], caching: float) -> None:
        """Print the plan. `caching` estimates the seconds that filling the cache takes."""
        continued = (self.folder / STUDY).exists()
        if not continued:
            self._mention_unfinished()
        write_json(self.folder / STUDY, {"format": FORMAT, "sources": sources, "identity": self.identity})
        link_as_latest(self.folder, secrets.token_hex(6))
        left = [trial for trial in trials if not trial.is_done]
        self.jobs = max(min(self.jobs, len(left)), 1)
        total = duration(sum(trial.seconds for trial in left) / self.jobs)
        work = [
            f"{len(left)} of {len(trials)} trials to run, {self.jobs} at a time on {self.device.type}: roughly {total}",
            f"each trial writes its log below {self.folder / 'trials'}",
        ]
        if caching >= NOTABLE_SECONDS:
            work.insert(1, f"filling the cache adds up to {duration(caching)}")
        heading = f"{'Continuing' if continued else 'Starting'} {self.folder}"
        say("\n  ".join([heading, *plan, *(work if left else [f"all {len(trials)} trials are done"])]))

    def _mention_unfinished(self) -> None:
        """The user may have meant to continue it."""
        others = sorted(self.folder.parent.glob(f"{self.kind}-*/{STUDY}"), key=lambda file: -file.stat().st_mtime)
        for folder in (file.parent for file in others):
            if not (folder / BEST_CONFIG).exists() and (state := read_state(folder, STUDY)):
                changed = abridge(differences(self.identity, state["identity"]), ", ")
                say(f"Starting a new study. {folder} is unfinished, but differs in {changed}.")
                return

    def run(self, trials: Sequence[Trial]) -> bool:
        """Returns whether every trial has ended. If not, it says why."""
        if self.jobs > 1:
            in_processes(partial(self.work, trials), share_machine(self.jobs, self.gpus, self.ranks))
        self.work(trials)  # or what a job has left by dying
        if left := [trial.name for trial in trials if trial.is_open(self.began)]:
            say(
                f"trainer.max_time is up with {len(left)} trials to go. The same command continues the study."
                if time.time() + 1 >= self.deadline
                else f"Other processes are at work on {abridge(left, '; ')}. The last to finish writes the results."
            )
        return not left

    def work(self, trials: Sequence[Trial]) -> None:
        """Take trials until none is free. Whoever finishes what a trial needs will find it free, so nobody waits."""
        paces: list[float] = []  # the time taken over the estimate
        with suppress(TimeIsUp), _quick_collections():
            while time.time() < self.deadline and (claim := self._claim_next(trials)):
                (trial, lock), began = claim, time.monotonic()
                try:
                    outcome = trial.attempt(own_process=self.distributed)
                finally:
                    lock.release()
                times = [duration(taken := time.monotonic() - began)]
                if trial.is_done:
                    paces.append(taken / trial.seconds)
                left = [own.seconds for own in trials if own.is_open(self.began)]
                if left and len(paces) > 1:  # the first may have filled the cache
                    times.append(f"about {duration(sum(left) * fmean(paces[1:]) / min(self.jobs, len(left)))} left")
                say(f"[{len(trials) - len(left)}/{len(trials)}] {trial.name}: {outcome} ({', '.join(times)})")

    def _claim_next(self, trials: Sequence[Trial]) -> tuple[Trial, FileLock] | None:
        return next(((trial, lock) for trial in trials if (lock := trial.claim(self.began))), None)

    def write_best(self, config: Config, comment: str) -> Path:
        write_text(self.folder / BEST_CONFIG, f"# {comment}\n{config_text(config)}")
        return self.folder / BEST_CONFIG
