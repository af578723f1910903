"""The commands that come before training."""

from stitchwork.cli.command import Command
from stitchwork.demo import write_demo_data
from stitchwork.reports.console import say


def demo_data(folder: str = "data/demo") -> None:
    """Write the demo's photos and table.

    Args:
        folder: Where to put them.
    """
    say(f"The demo's table is {write_demo_data(folder)}.")


DATA_COMMANDS = {
    "demo_data": Command(demo_data, lambda parser: parser.add_function_arguments(demo_data)),
}
