"""The commands that come before training."""

import shlex
import sys

from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.cli.command import Command
from stitchwork.demo import write_demo_config, write_demo_data
from stitchwork.inspection.check import check
from stitchwork.inspection.draft import init
from stitchwork.reports.console import say
from stitchwork.training.config import add_run_arguments


def print_draft(source: str) -> None:
    """Draft a commented config from your data, and print it."""
    sys.stdout.buffer.write(init(source).encode())  # in UTF-8 whatever the terminal's encoding, since it is saved


def add_init_arguments(parser: LightningArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=str,
        metavar="TABLE_OR_FOLDER",
        help="A table with a row for each photo, or a folder with a subfolder for each class.",
    )


def demo_data(folder: str = "data/demo") -> None:
    """Write a small set of photos, their labels and a config, to try things on.

    Args:
        folder: Where to put them.
    """
    table = write_demo_data(folder)
    say(f"The demo's table is {table}. Train on it with `fit --config {shlex.quote(str(write_demo_config(table)))}`.")


DATA_COMMANDS = {
    "init": Command(print_draft, add_init_arguments),
    "check": Command(check, add_run_arguments, takes_config=True),
}
DEMO_COMMANDS = {"demo_data": Command(demo_data, lambda parser: parser.add_function_arguments(demo_data))}
