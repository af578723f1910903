"""The Trainer's options that would break a promise: the one-device result, or a run that can be continued."""

import pkgutil
from typing import Any

from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from stitchwork.errors import require
from stitchwork.training.config import Config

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


def refuse_callbacks(callbacks: list[Config]) -> None:
    """By their class paths, before any is built."""
    for callback in callbacks:
        for kind in pkgutil.resolve_name(callback["class_path"]).__mro__:
            remedy = REPLACED_CALLBACKS.get(kind.__name__)
            require(not remedy, f"trainer.callbacks: {kind.__name__} is not supported. Use `{remedy}` instead.")


def refuse_options(options: dict[str, Any]) -> None:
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
