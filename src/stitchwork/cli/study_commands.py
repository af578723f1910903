"""The commands that train many models."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from stitchwork.cli.command import Command
from stitchwork.cli.model_commands import SWITCH
from stitchwork.studies.compare import compare
from stitchwork.studies.tune import tune
from stitchwork.training.config import Config, add_run_arguments


def study_command(function: Callable[..., Path]) -> Command:
    """The function's keyword arguments become options, beside all that a config holds."""
    _, *options = inspect.signature(function).parameters.values()

    def add_arguments(parser: LightningArgumentParser) -> None:
        parser.add_function_arguments(function, as_group=False)
        for switch in (option for option in options if option.annotation in (bool, bool | None)):
            action = parser._option_string_actions[f"--{switch.name}"]
            action.nargs, action.const = SWITCH["nargs"], SWITCH["const"]
        add_run_arguments(parser)

    @wraps(function)
    def run(values: Config) -> Path:
        chosen: dict[str, Any] = {option.name: values.pop(option.name) for option in options}
        return function(values, **chosen)

    return Command(run, add_arguments, takes_config=True)


STUDY_COMMANDS = {"compare": study_command(compare), "tune": study_command(tune)}
