"""Running the frozen stages apart from the rest, and once for each view of a photo."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import lightning as L
import PIL
import timm
import torch
import torchvision

from stitchwork.data.cache import Records
from stitchwork.data.dataset import PartlyStored
from stitchwork.data.module import ImageData
from stitchwork.data.views import Views
from stitchwork.models import MultiTaskModel
from stitchwork.models.frozen_stages import FrozenStages, separable_stages
from stitchwork.models.network import Midway
from stitchwork.training.config import Config

VIEWS_IN_TEN_EPOCHS = 7  # docs/performance.md has the measurement
BATCH_HOOKS = (
    *(f"on_{stage}_batch_{moment}" for stage in ("train", "validation") for moment in ("start", "end")),
    *("training_step", "validation_step", "task_losses", "predict_step"),
)
LEAST_FROZEN_SHARE = 0.5  # of the backbone's layers; with fewer, repeating views saves too little
AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
LIBRARIES = [library.__version__ for library in (torch, torchvision, timm, PIL)]


@dataclass
class _Shortcut:
    stages: FrozenStages
    stored: tuple[Views, Records] | None

    def __call__(self, images: torch.Tensor | PartlyStored) -> Midway:
        if not isinstance(images, PartlyStored):
            return self.stages(images)
        assert self.stored
        if images.images is not None:
            fresh = self.stages.pack(self.stages(images.images))
            images.records[list(images.missing)] = fresh
            for slot, record in zip(images.missing.values(), fresh.cpu().numpy(), strict=True):
                self.stored[1].write(slot, record)
        return self.stages.unpack(images.records)


def _may_read_batches(part: object) -> bool:
    """Whether it is the user's own code, and is handed batches."""
    modules = [hook.__module__ for name in BATCH_HOOKS if (hook := getattr(type(part), name, None))]
    return any(module.partition(".")[0] not in ("lightning", "stitchwork") for module in modules)


class FeatureCache(L.Callback):
    """While it trains, a model gets its frozen stages' output in place of the photos."""

    def __init__(self, data: ImageData, section: Config) -> None:
        """`section` is the run's `trainer` section."""
        steps_per_epoch = math.ceil(len(data.photos["train"]) / data.batch_size)
        limits = [section["max_epochs"] or 0, section["max_steps"] / steps_per_epoch]
        self.data, self.epochs = data, min(limit for limit in limits if limit > 0)

    def on_fit_start(self, trainer: L.Trainer, model: Any) -> None:
        # Not earlier: a continued run's weights are now loaded, and on their device.
        expects_photos = any(map(_may_read_batches, [model, *trainer.callbacks]))  # type: ignore[attr-defined]
        if not (stop := separable_stages(model)) or (expects_photos and not isinstance(self.data.views, int)):
            return
        exact = FrozenStages(model, stop, None)
        autocast = AUTOCAST.get(trainer.precision)
        training = exact.lowered(autocast) if autocast else exact
        self._attach("train", training, self.views_each(model), model.device)
        self._attach("val", exact, 1, model.device)

    def views_each(self, model: MultiTaskModel) -> int | None:
        """None for a new view at every draw."""
        if self.data.augment is None:
            return 1
        if self.data.views is not None:
            return None if self.data.views == "fresh" else self.data.views
        if model.plan.earliest_layer < LEAST_FROZEN_SHARE * len(model.plan.layers):
            return None
        return math.ceil(VIEWS_IN_TEN_EPOCHS * max(self.epochs, 10) / 10)

    def _attach(self, split: str, stages: FrozenStages, each: int | None, device: torch.device) -> None:
        data, stored = self.data, None
        augment = data.augment if split == "train" else None
        views = each and data.views_of(split, each, data.draws if augment else None)
        if views and data.cache.fits(views.total, stages.record_size):
            settings = [asdict(data.spec.preprocessing), augment and asdict(augment), device.type, LIBRARIES]
            stored = views, data.cache.open([views.key, stages.identity, settings], views.total, stages.record_size)
        data.shortcuts[split] = _Shortcut(stages, stored)

    def on_fit_end(self, trainer: L.Trainer, model: Any) -> None:
        self.data.shortcuts.clear()

    def on_exception(self, trainer: L.Trainer, model: Any, exception: BaseException) -> None:
        self.data.shortcuts.clear()
