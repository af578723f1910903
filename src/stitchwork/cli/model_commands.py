"""The commands that train, score and use a model."""

from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.cli.command import Command
from stitchwork.serving.export import export
from stitchwork.serving.predict import predict
from stitchwork.training.config import add_plugins_argument, add_run_arguments
from stitchwork.training.dashboard import dashboard
from stitchwork.training.evaluate import test, validate
from stitchwork.training.fit import fit
from stitchwork.training.lr_find import lr_find

SWITCH: dict[str, Any] = {"type": bool, "default": False, "nargs": "?", "const": True}  # `--flip` or `--flip true`


def add_checkpoint_arguments(parser: LightningArgumentParser) -> None:
    parser.add_argument("--ckpt_path", type=str, required=True, help="A checkpoint, such as runs/latest/best.ckpt.")
    add_plugins_argument(parser)


def add_running_arguments(parser: LightningArgumentParser) -> None:
    parser.add_argument("--data.image", type=str | None, help="The table's column or pattern of file names.")
    parser.add_argument("--data.root", type=str | None, help="The folder that file names start from.")
    parser.add_argument("--data.batch_size", type=int | None, help="Rows at a time, over all devices.")
    parser.add_argument("--data.workers", type=int | None, help="Loading processes per device.")
    parser.add_argument("--trainer.accelerator", type=str, default="auto")
    parser.add_argument("--trainer.devices", type=int | list[int] | str, default="auto")
    parser.add_argument("--trainer.num_nodes", type=int, default=1)
    parser.add_argument("--trainer.strategy", type=str, default="auto", help="auto or ddp.")
    parser.add_argument("--trainer.enable_progress_bar", type=bool | None, help="Default: true on a terminal.")


def add_scoring_arguments(parser: LightningArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument(
        "--data.table", type=str | dict[str, str] | None, help="Score this table in place of the run's own data."
    )
    parser.add_argument("--data.folder", type=str | None, help="Score these class folders in place of the run's data.")
    parser.add_argument("--data.split", type=str | None, help="The table's column of train, val and test.")
    add_running_arguments(parser)


def add_predict_arguments(parser: LightningArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--input", type=str, required=True, help="A photo, a folder of photos, or a table of them.")
    parser.add_argument("--output", type=str, default="predictions.csv", help="A .csv, .parquet or .jsonl file.")
    parser.add_argument("--probabilities", help="Add a column with each class's probability.", **SWITCH)
    parser.add_argument("--flip", help="Average over each photo and its mirror image.", **SWITCH)
    add_running_arguments(parser)


def add_export_arguments(parser: LightningArgumentParser) -> None:
    add_checkpoint_arguments(parser)
    parser.add_argument("--output", type=str, default="model.onnx", help="An .onnx file, or .pt2 for torch.export.")


MODEL_COMMANDS = {
    "fit": Command(fit, add_run_arguments, takes_config=True),
    "lr_find": Command(lr_find, add_run_arguments, takes_config=True),
    "validate": Command(validate, add_scoring_arguments),
    "test": Command(test, add_scoring_arguments),
    "predict": Command(predict, add_predict_arguments),
    "export": Command(export, add_export_arguments),
    "dashboard": Command(dashboard, add_run_arguments, takes_config=True),
}
