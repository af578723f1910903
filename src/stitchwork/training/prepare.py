"""From a config to checked data and a built model."""

from pathlib import Path
from typing import Any

import lightning as L
import numpy as np
import torch

from stitchwork.data.assignment import SplitRecord, recorded_splits
from stitchwork.data.module import ImageData
from stitchwork.errors import require
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models import MultiTaskModel
from stitchwork.models.backbone import pretrained_config
from stitchwork.models.checkpoint import KEY, read_checkpoint
from stitchwork.models.optimizers import find_optimizer
from stitchwork.registry import import_plugins, imported_class
from stitchwork.training.config import Config, make_data
from stitchwork.training.trainer import make_trainer


def prepare(config: Config) -> tuple[ImageData, MultiTaskModel]:
    """The loaded data, and the model with its settings checked but not yet built."""
    data, model, preprocessing = configure(config)
    data.load(preprocessing, config["seed_everything"], earlier_split(data, model))
    return data, model


def configure(config: Config) -> tuple[ImageData, MultiTaskModel, Preprocessing]:
    """All that can be checked and decided without reading the data."""
    import_plugins(config["plugins"])
    seed = config["seed_everything"]
    require(0 <= seed < 2**32, f"seed_everything must be from 0 to {2**32 - 1}, but is {seed}.")
    L.seed_everything(seed, verbose=False)
    make_trainer(config["trainer"])  # to refuse its settings before the slower checks
    settings = dict(config["model"].get("init_args", {}))
    if isinstance(settings.get("unfreeze"), dict):
        settings["unfreeze"] = {int(epoch): amount for epoch, amount in settings["unfreeze"].items()}
    model = imported_class(config["model"]["class_path"], MultiTaskModel)(**settings)  # type: ignore[type-abstract]
    find_optimizer(model.optimizer_name, model.optimizer_args)
    data = make_data(config["data"])
    weights = pretrained_config(model.backbone_name)
    size = data.size or weights.input_size[1:]
    return data, model, Preprocessing(size, data.resize, weights.interpolation, weights.mean, weights.std)


def build(model: MultiTaskModel, data: ImageData, config: Config, continued: dict[str, Any] | None = None) -> None:
    """Make the model's layers: afresh, or to take the weights of the checkpoint that is being `continued`."""
    torch.manual_seed(config["seed_everything"])
    model.build(data.spec, continued and continued[KEY]["layout"])
    model.to(memory_format=torch.channels_last)
    model.seed = config["seed_everything"]
    model.sync_batch_norm = config["trainer"]["sync_batchnorm"] and torch.distributed.is_initialized()
    if continued:
        model.hparams["lr"] = continued["hyper_parameters"]["lr"]  # which a range test may have chosen
        data.start = continued[KEY]["position"]


def earlier_split(data: ImageData, model: MultiTaskModel) -> SplitRecord | None:
    """The split to keep. A warm start must not be scored on photos that its weights were trained on."""
    starts = list(model.init_from.values()) if isinstance(model.init_from, dict) else [model.init_from]
    paths = [data.split_from] if data.split_from else [path for path in starts if path]
    records = {path: record for path in paths if (record := read_checkpoint(path)[KEY]["split"])}
    require(records or not data.split_from, f"data.split_from: {data.split_from} did not generate its split.")
    if not records:
        return None
    merged = {key: torch.cat([record[key] for record in records.values()]) for key in ("photos", "splits")}
    for path, record in records.items():
        require(
            np.array_equal(recorded_splits(merged, record["photos"].numpy()), record["splits"].numpy()),
            f"init_from: {path} was scored on photos that another of these runs trained on. "
            f"Train them all on one split, with `data.split_from: {path}`.",
        )
    return merged


def with_absolute_paths(config: Config) -> Config:
    """So that a checkpoint finds its data from any working directory."""

    def absolute(value: Any) -> Any:
        if isinstance(value, dict):
            return {split: absolute(path) for split, path in value.items()}
        return value and str(Path(value).absolute())

    return {
        **config,
        "data": config["data"] | {key: absolute(config["data"][key]) for key in ("table", "folder", "root")},
    }
