"""Lightning Trainers that keep Stitchwork's guarantees, and the processes that they run in."""

import os
import pkgutil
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
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from stitchwork.errors import SharedError, StitchworkError, require
from stitchwork.reports.quiet import quieten_libraries
from stitchwork.training.checkpoint_io import AtomicCheckpointIO
from stitchwork.training.config import Config, trainer_options
from stitchwork.training.hardware import default_precision, keep_freed_memory

DDP_NAMES = ("ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
PRECISIONS = ("32", "32-true", "64", "64-true", "bf16", "bf16-mixed", "16", "16-mixed")
REPLACED_CALLBACKS = {
    "StochasticWeightAveraging": "average_weights",
    "GradientAccumulationScheduler": "trainer.accumulate_grad_batches",
    "BaseFinetuning": "unfreeze",
    "LearningRateFinder": "lr: auto",
    "BatchSizeFinder": "data.batch_size",
    "Timer": "trainer.max_time",
}
"""These would work against the planned steps, rates and freezing."""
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
    _refuse_callbacks(section)
    options = trainer_options(section)
    _refuse_unsafe(options)
    options |= {
        "callbacks": [*_listed(options.get("callbacks")), *callbacks],
        "logger": [*loggers, *_listed(options.get("logger"))] or False,
        "plugins": [*_listed(options.get("plugins") or _cluster_environment()), AtomicCheckpointIO()],
        "precision": options.get("precision") or default_precision(options.get("accelerator", "auto")),
        "enable_checkpointing": any(isinstance(c, L.pytorch.callbacks.Checkpoint) for c in callbacks),
        "enable_progress_bar": _first_set(options.get("enable_progress_bar"), sys.stdout.isatty()),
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


def _first_set(value: Any, default: Any) -> Any:
    return default if value is None else value


def _refuse_callbacks(section: Config) -> None:
    for callback in _listed(section.get("callbacks")):
        for kind in pkgutil.resolve_name(callback["class_path"]).__mro__:
            remedy = REPLACED_CALLBACKS.get(kind.__name__)
            require(not remedy, f"trainer.callbacks: {kind.__name__} is not supported. Use `{remedy}` instead.")


def _refuse_unsafe(options: dict[str, Any]) -> None:
    strategy = options.get("strategy", "auto")
    plain_ddp = type(strategy) is DDPStrategy and strategy._start_method == "popen" and not strategy._ddp_comm_hook
    require(
        strategy in ("auto", *DDP_NAMES) or plain_ddp or type(strategy) is SingleDeviceStrategy,
        f"trainer.strategy: {strategy if isinstance(strategy, str) else type(strategy).__name__} is not supported, "
        "as it would not give the one-device result or continue a stopped run. Use `auto` or `ddp`.",
    )
    require(
        str(options.get("precision") or 32) in PRECISIONS,
        f"trainer.precision: {options.get('precision')} would round the stored weights. Use bf16-mixed or 32-true.",
    )
    require(not options.get("overfit_batches"), "trainer.overfit_batches is not supported. Use a short table instead.")
    require(
        options.get("enable_checkpointing") is not False and not options.get("barebones"),
        "trainer: a run always keeps best.ckpt and last.ckpt. Remove `enable_checkpointing: false` or `barebones`.",
    )
    require(options.get("accumulate_grad_batches", 1) > 0, "trainer.accumulate_grad_batches must be 1 or more.")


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
