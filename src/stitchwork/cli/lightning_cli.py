"""The LightningCLI, with our commands in place of the Trainer's methods."""

import argparse
import inspect
import re
import sys
from importlib.metadata import version
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from stitchwork.cli.data_commands import DATA_COMMANDS, DEMO_COMMANDS
from stitchwork.cli.help import HelpfulParser, usage
from stitchwork.cli.model_commands import MODEL_COMMANDS
from stitchwork.cli.study_commands import STUDY_COMMANDS
from stitchwork.errors import StitchworkError, require, suggest
from stitchwork.training.config import to_plain
from stitchwork.training.config_errors import explain

COMMANDS = DATA_COMMANDS | MODEL_COMMANDS | STUDY_COMMANDS | DEMO_COMMANDS
DESCRIPTION = "Train one model that predicts several label columns from photos."


class StitchworkCLI(LightningCLI):
    """Parses stacked configs and dotted overrides. Each command builds its own objects from the plain result."""

    def __init__(self, args: list[str] | None = None) -> None:
        self.args = (sys.argv[1:] if args is None else args) or ["--help"]
        options = {"prog": "stitchwork", "description": DESCRIPTION}
        super().__init__(
            seed_everything_default=False,
            load_from_checkpoint_support=False,
            parser_kwargs=options,
            parser_class=HelpfulParser,
        )

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        return super().init_parser(**kwargs, exit_on_error=False, dump_header=None)

    def _add_subcommands(self, parser: LightningArgumentParser, **kwargs: Any) -> None:
        self._subcommand_parsers = {}
        subcommands = parser.add_subcommands()
        for name, command in COMMANDS.items():
            summary = re.split(r"(?<=\.)\s", str(inspect.getdoc(command.function)))[0]
            self._subcommand_parsers[name] = own = self.init_parser(description=summary)
            if name == self.args[0]:  # reading the signatures of commands that are not run would slow every start
                command.add_arguments(own)
                own.usage = usage(name, own, command.takes_config)
            subcommands.add_subcommand(name, own, help=summary)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        if (name := self.args[0]) == "--version":
            print(f"stitchwork {version('stitchwork')}")
            parser.exit()
        require(name in (*COMMANDS, "-h", "--help"), f"There is no command {name!r}. {suggest(name, COMMANDS)}")
        try:
            self.config = parser.parse_args(self.args)
        except argparse.ArgumentError as error:
            raise StitchworkError(explain(str(error), self._parser(name))) from error

    def _parse_ckpt_path(self) -> None:
        """Lightning would import whatever class a checkpoint names."""

    def _set_seed(self) -> None:
        """The commands seed themselves."""

    def instantiate_classes(self) -> None:
        """The model cannot be built before the data is read, so this too is left to the commands."""

    def _run_subcommand(self, subcommand: str) -> None:
        command, values = COMMANDS[subcommand], to_plain(self._parser(subcommand), self.config[subcommand])
        command.function(values) if command.takes_config else command.function(**values)
