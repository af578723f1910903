"""The commands that come before training."""

import sys

from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.cli.command import Command
from stitchwork.demo import write_demo_data
from stitchwork.inspection.check import check
from stitchwork.inspection.draft import init
from stitchwork.reports.console import say
from stitchwork.training.config import add_run_arguments


def print_draft(source: str) -> None:
    """Print a commented config for a table or for class folders."""
    sys.stdout.buffer.write(init(source).encode())  # in UTF-8 whatever the terminal's encoding, since it is saved


def add_init_arguments(parser: LightningArgumentParser) -> None:
    parser.add_argument("source", type=str, metavar="TABLE_OR_FOLDER", help="A table of labels, or a folder.")


def demo_data(folder: str = "data/demo") -> None:
    """Write the demo's photos and table.

    Args:
        folder: Where to put them.
    """
    say(f"The demo's table is {write_demo_data(folder)}.")


DATA_COMMANDS = {
    "init": Command(print_draft, add_init_arguments),
    "check": Command(check, add_run_arguments, takes_config=True),
    "demo_data": Command(demo_data, lambda parser: parser.add_function_arguments(demo_data)),
}
