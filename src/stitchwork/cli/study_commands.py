"""The commands that train many models."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.cli.command import Command
from stitchwork.studies.compare import compare
from stitchwork.studies.tune import tune
from stitchwork.training.config import Config, add_run_arguments


def study_command(function: Callable[..., Path]) -> Command:
    """The function's keyword arguments become options, beside all that a config holds."""
    _, *options = inspect.signature(function).parameters.values()

    def add_arguments(parser: LightningArgumentParser) -> None:
        parser.add_function_arguments(function, as_group=False)
        for option in options:
            if option.annotation in (bool, bool | None):
                parser._option_string_actions[f"--{option.name}"].nargs = "?"
                parser._option_string_actions[f"--{option.name}"].const = True
        add_run_arguments(parser)

    @wraps(function)
    def run(values: Config) -> Path:
        chosen: dict[str, Any] = {option.name: values.pop(option.name) for option in options}
        return function(values, **chosen)

    return Command(run, add_arguments, takes_config=True)


STUDY_COMMANDS = {"compare": study_command(compare), "tune": study_command(tune)}
