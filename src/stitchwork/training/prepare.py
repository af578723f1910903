"""From a config to checked data and a built model."""

import io
import pickle
from typing import Any

import lightning as L
import torch

from stitchwork.data.module import ImageData
from stitchwork.data.spec import about_task
from stitchwork.errors import StitchworkError, abridge, require
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.models import MultiTaskModel
from stitchwork.models.backbone import pretrained_config
from stitchwork.models.checkpoint import KEY
from stitchwork.models.dense_backbone import NAME as DENSE
from stitchwork.models.optimizers import try_optimizer
from stitchwork.models.starts import forget_starts
from stitchwork.registry import import_plugins
from stitchwork.tasks import Task
from stitchwork.training.config import Config, make_data, make_model
from stitchwork.training.earlier_runs import earlier_split
from stitchwork.training.hardware import keep_freed_memory
from stitchwork.training.train import optional_callbacks
from stitchwork.training.trainer import make_trainer


def prepare(config: Config) -> tuple[ImageData, MultiTaskModel]:
    """The loaded data, and the model with its settings checked but not yet built."""
    data, model, preprocessing = configure(config)
    data.load(preprocessing, config["seed_everything"], earlier_split(config))
    return data, model


def configure(config: Config, kind: type[ImageData] = ImageData) -> tuple[ImageData, MultiTaskModel, Preprocessing]:
    """All that can be checked and decided without reading the data."""
    keep_freed_memory()  # before the threads that check the photos get heaps, which later threads would inherit
    import_plugins(config["plugins"])
    seed = config["seed_everything"]
    require(0 <= seed < 2**32, f"seed_everything must be from 0 to {2**32 - 1}, but is {seed}.")
    L.seed_everything(seed, verbose=False)
    section = config["trainer"]
    require(
        (section["max_epochs"] or 0) > 0 or section["max_steps"] > 0,
        "trainer.max_epochs must be 1 or more: the schedule needs to know the run's length.",
    )
    make_trainer(section, optional_callbacks(config))  # to refuse their settings before the slower checks
    model = make_model(config["model"])
    try_optimizer(model.optimizer_name, model.optimizer_args)
    data = make_data(config["data"], kind)
    on_numbers = model.backbone_name.partition(".")[0] == DENSE
    require(on_numbers or not data.features, f"data.features needs `backbone: {DENSE}`, which takes numbers.")
    require(data.features or not on_numbers, f"backbone: {DENSE} takes numbers. Name their columns in `data.features`.")
    weights = pretrained_config(model.backbone_name)
    size = data.size or weights.input_size[1:]
    return data, model, Preprocessing(size, data.resize, weights.interpolation, weights.mean, weights.std)


def build(model: MultiTaskModel, data: ImageData, config: Config, continued: dict[str, Any] | None = None) -> None:
    """Make the model's layers: afresh, or to take the weights of the checkpoint that is being `continued`."""
    for task in data.spec.tasks:
        with about_task(task.name):
            _require_storable(task)
    torch.manual_seed(config["seed_everything"])
    model.build(data.spec, continued and continued[KEY]["layout"])
    forget_starts()
    model.to(memory_format=torch.channels_last)
    model.seed = config["seed_everything"]
    model.sync_batch_norm = config["trainer"]["sync_batchnorm"] and torch.distributed.is_initialized()
    if continued:
        if data.spec.features:  # their order is no part of a run's identity
            columns = continued[KEY]["spec"]["features"]["columns"]
            require(
                [name.lower() for name in data.spec.features.columns] == [name.lower() for name in columns],
                f"This run took the columns {abridge(columns, ', ')}. To continue it, put them in that order again.",
            )
        model.hparams["lr"] = continued["hyper_parameters"]["lr"]  # which a range test may have chosen
        data.start = continued[KEY]["position"]


def _require_storable(task: Task) -> None:
    """Or the run would train to its end, and leave a checkpoint that cannot be opened."""
    attributes = task.to_plain()["init_args"]
    for key, value in attributes.items():
        try:
            torch.save(value, stored := io.BytesIO())
            torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
        except (pickle.PickleError, AttributeError, TypeError) as error:
            raise StitchworkError(
                f"A checkpoint cannot hold its attribute {key!r}. Keep it as numbers, text, lists or dictionaries."
            ) from error
    try:
        type(task)(**attributes)
    except TypeError as error:
        raise StitchworkError(f"Each of its attributes must be a constructor argument, but {error}.") from error
