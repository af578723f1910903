"""Lightning Trainers that keep Stitchwork's guarantees, and the processes that they run in."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from stitchwork.errors import SharedError, StitchworkError, require
from stitchwork.reports.quiet import quieten_libraries
from stitchwork.training.checkpoint_io import AtomicCheckpointIO
from stitchwork.training.config import Config, trainer_options
from stitchwork.training.hardware import default_precision, keep_freed_memory, return_freed_memory
from stitchwork.training.trainer_refusals import refuse_callbacks, refuse_options

RANK_TIMEOUT = timedelta(minutes=10)
PLACEMENT = ("accelerator", "strategy", "devices", "num_nodes", "plugins", "enable_progress_bar")
"""The Trainer's options that say where to run, rather than how to train."""


def placement(section: Config) -> Config:
    return {key: value for key, value in section.items() if key in PLACEMENT}


def make_trainer(
    section: Config,
    callbacks: Sequence[L.Callback] = (),
    loggers: Sequence[Logger] = (),
    unused_parameters: bool = False,
    **overrides: Any,
) -> L.Trainer:
    """A Trainer from a config's `trainer` section, with our callbacks and loggers beside the user's."""
    quieten_libraries()
    refuse_callbacks(_listed(section.get("callbacks")))
    options = trainer_options(section)
    refuse_options(options)
    progress_bar = options.get("enable_progress_bar")
    options |= {
        "callbacks": [*_listed(options.get("callbacks")), *callbacks],
        "logger": [*loggers, *_listed(options.get("logger"))] or False,
        "plugins": [*_listed(options.get("plugins") or _cluster_environment()), AtomicCheckpointIO()],
        "precision": options.get("precision") or default_precision(options.get("accelerator", "auto")),
        "enable_checkpointing": any(isinstance(c, L.pytorch.callbacks.Checkpoint) for c in callbacks),
        "enable_progress_bar": sys.stdout.isatty() if progress_bar is None else progress_bar,
        "enable_model_summary": bool(options.get("enable_model_summary")),
        "enable_autolog_hparams": False,
        "use_distributed_sampler": False,  # ours plans for all ranks, and pads nothing
        "sync_batchnorm": False,  # the model does this itself
        **overrides,
    }
    try:
        trainer = L.Trainer(**options)
        if isinstance(trainer.strategy, DDPStrategy) and isinstance(name := options.get("strategy", "auto"), str):
            find_unused = unused_parameters or name.endswith("true")
            strategy = DDPStrategy(timeout=RANK_TIMEOUT, find_unused_parameters=find_unused)
            trainer = L.Trainer(**{**options, "strategy": strategy, "callbacks": list(options["callbacks"])})
        elif isinstance(trainer.strategy, DDPStrategy) and unused_parameters:
            trainer.strategy._ddp_kwargs["find_unused_parameters"] = True
    except (MisconfigurationException, ValueError) as error:
        raise StitchworkError(f"trainer: {error}") from error
    # Lightning's handlers exit as a success without saving, and run collectives from inside a signal.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def _cluster_environment() -> LightningEnvironment | None:
    """A SLURM job of one task starts its other ranks itself. Lightning would wait for `srun` to, or use one device."""
    alone = os.environ.get("SLURM_NTASKS") == "1" and not TorchElasticEnvironment.detect()
    return LightningEnvironment() if alone else None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None or isinstance(value, bool) else [value]


@contextmanager
def processes(section: Config) -> Iterator[None]:
    """Start or join the run's ranks. Trainers made inside reuse them, so one command can train and then score."""
    keep_freed_memory()
    strategy = make_trainer(placement(section)).strategy
    launcher = strategy.launcher
    if launcher is not None:
        try:
            launcher.launch(strategy.setup_environment)
        except ValueError as error:  # devices and nodes that do not match the scheduler's
            raise StitchworkError(f"trainer: {error}") from error
    tasks = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)
    require(
        torch.distributed.is_initialized() or tasks == 1,
        f"{tasks} processes were launched for one device. Set `trainer.devices` and `trainer.num_nodes` to match.",
    )
    try:
        yield
    except BaseException as error:
        # Ranks that this process started would otherwise wait for it until their time runs out.
        if launcher is not None and not isinstance(error, SharedError):
            launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))
        raise
    finally:
        return_freed_memory()
