"""The config's schema, and configs as plain data."""

import argparse
import copy
import json
import pkgutil
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import lightning as L
from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.data.augment import Augment
from stitchwork.data.module import ImageData
from stitchwork.data.spec import build_tasks
from stitchwork.defaults import DEFAULT_EPOCHS
from stitchwork.errors import StitchworkError
from stitchwork.models import MultiTaskModel
from stitchwork.registry import class_name, imported_class, search_working_directory
from stitchwork.reports.wandb_run import WandbSettings
from stitchwork.training.config_errors import explain
from stitchwork.training.config_file import ConfigParser

Config = dict[str, Any]

TRAINER_DEFAULTS = {"default_root_dir": "runs", "log_every_n_steps": 10, "num_sanity_val_steps": 0}
UNWRITABLE = "Unable to serialize instance"  # what the parser writes for an object, and warns of


def add_trainer_arguments(parser: LightningArgumentParser) -> None:
    parser.add_lightning_class_args(L.Trainer, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in TRAINER_DEFAULTS.items()})


def add_plugins_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--plugins", type=list[str], default=[], help="Your modules to import, for their tasks, models or backbones."
    )


def add_run_arguments(parser: LightningArgumentParser) -> None:
    """All that a config holds."""
    search_working_directory()  # the parser imports class paths as it meets them
    parser.add_argument("--seed_everything", type=int, default=0, help="Seeds new weights, order and augmentation.")
    parser.add_class_arguments(ImageData, "data")
    parser.add_subclass_arguments(MultiTaskModel, "model", required=True)
    add_trainer_arguments(parser)
    parser.add_argument(
        "--early_stopping", type=int | None, default=None, help="Stop after this many validations without a new best."
    )
    parser.add_argument(
        "--average_weights",
        type=float | None,
        default=None,
        help="Score and keep a moving average of the weights, with this decay per step, such as 0.99.",
    )
    parser.add_argument("--checkpoint_minutes", type=float, default=10.0, help="Minutes between saves within an epoch.")
    parser.add_argument("--report", type=bool, default=True, help="Write report.html.")
    parser.add_class_arguments(WandbSettings, "wandb")
    add_plugins_argument(parser)


@cache
def _config_parser() -> ConfigParser:
    """Kept, since reading the classes' signatures takes longer than parsing."""
    parser = ConfigParser(exit_on_error=False)
    parser.add_argument("--config", action="config")
    add_run_arguments(parser)
    return parser


@cache
def _trainer_parser() -> LightningArgumentParser:
    add_trainer_arguments(parser := LightningArgumentParser(exit_on_error=False))
    return parser


def load_config(*sources: str | Path | Config) -> Config:
    """Stack YAML files and dictionaries, later ones winning, then check them and fill in every default."""
    search_working_directory()  # which may have changed since the parser was made
    parser = _config_parser()
    stack = [json.dumps(source, default=str) if isinstance(source, dict) else str(source) for source in sources]
    try:
        config = to_plain(parser, parser.parse_args([f"--config={source}" for source in stack]))
    except argparse.ArgumentError as error:
        raise StitchworkError(explain(str(error), parser)) from error
    if config["trainer"]["max_epochs"] is None and config["trainer"]["max_steps"] < 0:
        config["trainer"]["max_epochs"] = DEFAULT_EPOCHS
    return config


def to_plain(parser: ArgumentParser, parsed: Namespace) -> Config:
    """Built-in types only, with our own classes under their bare names."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f"(?s).*{UNWRITABLE}")
        config = json.loads(parser.dump(parsed, format="json", skip_unset=False), object_hook=_without_unwritable)
    for section in [*(config.get("data", {}).get("tasks") or {}).values(), *filter(None, [config.get("model")])]:
        section["class_path"] = class_name(pkgutil.resolve_name(section["class_path"]))
    return config


def _without_unwritable(section: Config) -> Config:
    """A default that is an object, such as a callback's `torch.device`, is left for its class to fill in again."""
    return {key: value for key, value in section.items() if not (isinstance(value, str) and UNWRITABLE in value)}


def make_data(section: Config, kind: type[ImageData] = ImageData) -> ImageData:
    section = copy.deepcopy(section)
    tasks = {task.name: task for task in build_tasks(section["tasks"])}
    return kind(**{**section, "tasks": tasks, "augment": section["augment"] and Augment(**section["augment"])})


def make_model(section: Config) -> MultiTaskModel:
    """With its settings checked, and no layers yet."""
    settings = dict(section.get("init_args", {}))
    if isinstance(settings.get("unfreeze"), dict):
        settings["unfreeze"] = {int(epoch): amount for epoch, amount in settings["unfreeze"].items()}
    return imported_class(section["class_path"], MultiTaskModel)(**settings)  # type: ignore[type-abstract]


def trainer_options(section: Config) -> dict[str, Any]:
    """The Trainer's arguments, with new instances of any classes among them."""
    if "class_path" not in json.dumps(section):
        return {**TRAINER_DEFAULTS, **section}
    parser = _trainer_parser()
    return vars(parser.instantiate(parser.parse_object({"trainer": copy.deepcopy(section)})).trainer)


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
