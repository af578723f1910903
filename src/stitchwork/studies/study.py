"""A study's folder, and getting its trials done by any number of processes that share it."""

import gc
import hashlib
import json
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from filelock import FileLock, Timeout
from lightning.pytorch.callbacks import Timer

from stitchwork.errors import Interrupted, StitchworkError, abridge, first_line, require
from stitchwork.files import write_json, write_text
from stitchwork.reports.console import say
from stitchwork.studies.costs import duration
from stitchwork.studies.processes import in_processes, share_machine
from stitchwork.studies.rows import Pool, StudyData
from stitchwork.studies.training_run import RESULT
from stitchwork.training.checkpoints import TimeIsUp
from stitchwork.training.config import Config
from stitchwork.training.config_file import config_text
from stitchwork.training.earlier_runs import starting_weights
from stitchwork.training.run_folder import FORMAT, STUDY, identity, link_as_latest
from stitchwork.training.trainer import make_trainer, placement, processes

BEST_CONFIG, FAILURE, RUNNING = "best.yaml", "failure.json", ".running"
MOST_JOBS = 256
NOTABLE_SECONDS = 5


@dataclass
class Trial:
    """What one process takes on at a time."""

    name: str
    folder: Path
    run: Callable[[bool], str]  # writes RESULT, and returns a line about it; the flag asks for a process of its own
    seconds: float  # as estimated
    needs: Sequence["Trial"] = field(default_factory=list)

    @property
    def is_done(self) -> bool:
        return (self.folder / RESULT).exists()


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
        self.began, self.pool = time.time(), Pool.of(data)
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
        write_json(self.folder / STUDY, {"format": FORMAT, "sources": sources, "identity": self.identity})
        link_as_latest(self.folder, secrets.token_hex(6))
        left = [trial for trial in trials if not trial.is_done]
        self.jobs = max(min(self.jobs, len(left)), 1)
        total = duration(sum(trial.seconds for trial in left) / self.jobs)
        work = [
            f"{len(left)} of {len(trials)} trials to run, {self.jobs} at a time on {self.device.type}: roughly {total}",
            *[f"filling the cache adds up to {duration(caching)}"] * (caching >= NOTABLE_SECONDS),
            f"each trial writes its log below {self.folder / 'trials'}",
        ]
        heading = f"{'Continuing' if continued else 'Starting'} {self.folder}"
        say("\n  ".join([heading, *plan, *(work if left else [f"all {len(trials)} trials are done"])]))

    def run(self, trials: Sequence[Trial]) -> bool:
        """Returns whether every trial has ended. If not, it says why."""
        if self.jobs > 1:
            in_processes(partial(self.work, trials), share_machine(self.jobs, self.gpus, self.ranks))
        self.work(trials)  # or what a job has left by dying
        if left := [trial.name for trial in trials if self._is_open(trial)]:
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
            while time.time() < self.deadline and (claim := next(filter(None, map(self._claim, trials)), None)):
                (trial, lock), began = claim, time.monotonic()
                try:
                    outcome = self._attempt(trial)
                finally:
                    lock.release()
                times = [duration(taken := time.monotonic() - began)]
                paces += [taken / trial.seconds] * trial.is_done
                left = [own.seconds for own in trials if self._is_open(own)]
                if left and len(paces) > 1:  # the first may have filled the cache
                    times.append(f"about {duration(sum(left) * fmean(paces[1:]) / min(self.jobs, len(left)))} left")
                say(f"[{len(trials) - len(left)}/{len(trials)}] {trial.name}: {outcome} ({', '.join(times)})")

    def failure(self, trial: Trial) -> str | None:
        """Why a trial has no result. One that failed before this launch is tried again, as the cause may be gone."""
        if trial.is_done:
            return None
        with suppress(FileNotFoundError):
            failure = json.loads((trial.folder / FAILURE).read_bytes())
            return failure["error"] if failure["time"] >= self.began else None
        return next((f"It starts from {own.name}, which failed." for own in trial.needs if self.failure(own)), None)

    def _is_open(self, trial: Trial) -> bool:
        return not trial.is_done and not self.failure(trial)

    def _claim(self, trial: Trial) -> tuple[Trial, FileLock] | None:
        if not self._is_open(trial) or not all(own.is_done for own in trial.needs):
            return None
        lock = FileLock(trial.folder / ".lock", timeout=0)
        with suppress(Timeout):
            lock.acquire()
            if self._is_open(trial):  # still
                return trial, lock
            lock.release()
        return None

    def _attempt(self, trial: Trial) -> str:
        # A trial that was running when its process died may be the cause, so it does not get the chance again.
        suspect = (trial.folder / RUNNING).exists()
        (trial.folder / FAILURE).unlink(missing_ok=True)
        write_text(trial.folder / RUNNING, "")
        try:
            return trial.run(self.distributed or suspect)
        except (Interrupted, TimeIsUp):
            raise
        except Exception as error:  # whatever one trial does wrong, the others are worth having
            ours = isinstance(error, StitchworkError)
            message = str(error) if ours else f"{type(error).__name__}: {first_line(error)}"
            write_json(trial.folder / FAILURE, {"error": message, "time": time.time()})
            return f"failed. {message}"
        finally:
            (trial.folder / RUNNING).unlink(missing_ok=True)

    def write_best(self, config: Config, comment: str) -> Path:
        write_text(self.folder / BEST_CONFIG, f"# {comment}\n{config_text(config)}")
        return self.folder / BEST_CONFIG
