"""What a model costs to train and to use, measured on this machine."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.utils.flop_counter import FlopCounterMode

from stitchwork.data.dataset import Batch, Photos
from stitchwork.data.module import ImageData
from stitchwork.data.sampler import Part
from stitchwork.models import MultiTaskModel
from stitchwork.models.frozen_stages import FrozenStages, separable_stages
from stitchwork.training.config import Config
from stitchwork.training.feature_cache import AUTOCAST, FeatureCache
from stitchwork.training.hardware import default_precision
from stitchwork.training.range_test import RATES

LATENCY_REPEATS = 7
SETUP_SECONDS = 0.5
FORWARD_SHARE = 1 / 3  # of a training step's time


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def sample_batch(photos: Photos, rows: Sequence[int] | np.ndarray, device: torch.device) -> Batch:
    return move_data_to_device(photos[Part(np.asarray(rows), 0, len(rows), 0, 0)], device)


def cost_in_use(model: MultiTaskModel, data: ImageData, device: torch.device) -> dict[str, float]:
    """For one photo, in float32. Latency is the quickest of a few passes, since other work only ever adds to it."""
    model.to(device).eval()
    batch = sample_batch(data.photos["val"], [0], device)
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            model(batch.images)  # with plain kernels, all of which the counter knows
        latency = _quickest(lambda: model.predict_step(batch), LATENCY_REPEATS, device)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return {"parameters": parameters, "flops": counter.get_total_flops(), "latency_ms": 1000 * latency}


class Estimate(NamedTuple):
    """In seconds."""

    each: float  # for every training
    once: float  # to fill the cache, unless an earlier run has


def estimate_training(
    model: MultiTaskModel, data: ImageData, config: Config, device: torch.device, ranks: int
) -> Estimate:
    """From timing the parts of one step. The model is of no use afterwards."""
    section, train, val = config["trainer"], data.photos["train"], data.photos["val"]
    rows = np.arange(max(min(data.batch_size, len(train)) // (ranks * section["accumulate_grad_batches"]), 2))
    autocast = AUTOCAST.get(str(section["precision"] or default_precision(section["accelerator"])))

    def per_row(action: Callable[[], object], repeats: int = 2) -> float:
        return _quickest(action, repeats, device) / len(rows) / ranks

    def step() -> None:
        with torch.autocast(device.type, autocast, enabled=bool(autocast)):
            losses = model.task_losses(batch)
        model.total_loss(losses).backward()

    batch = sample_batch(train, rows % len(train), device)
    decoding = augmenting = frozen = 0.0
    if device.type == "cpu":  # beside a GPU, other processes load
        decoding = per_row(lambda: sample_batch(val, rows % len(val), device), 1)
        if data.augment:
            augmenting = max(per_row(lambda: sample_batch(train, rows % len(train), device), 1) - decoding, 0)
    model.to(device).train()
    cache, views = FeatureCache(data, section), None
    if stop := separable_stages(model):
        stages, views = FrozenStages(model, stop, autocast), cache.views_each(model)
        images, batch = batch.images, batch._replace(images=stages(batch.images))
        frozen = per_row(partial(stages, images), 1)
    draws, validated = cache.epochs * len(train), cache.epochs * len(val) / (section["check_val_every_n_epoch"] or 1)
    sweep = len(RATES) * data.batch_size if model.hparams["lr"] == "auto" else 0
    each = per_row(step) * (draws + FORWARD_SHARE * validated + sweep)
    each += (augmenting + frozen) * (sweep if views else sweep + draws)
    stored = min(views or 0, cache.epochs)
    once = (decoding + frozen) * len(val) + (decoding + stored * (augmenting + frozen)) * len(train)
    return Estimate(SETUP_SECONDS + each, once)


def _quickest(action: Callable[[], object], repeats: int, device: torch.device) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        times.append(time.perf_counter() - began)
    return min(times)
