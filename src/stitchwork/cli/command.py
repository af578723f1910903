"""What the command line needs to know about a command."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser


@dataclass(frozen=True)
class Command:
    """The first sentence of the function's docstring is the command's help."""

    function: Callable[..., Any]
    add_arguments: Callable[[LightningArgumentParser], object]
    takes_config: bool = False  # one whole config, rather than keyword arguments
