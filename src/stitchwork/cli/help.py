"""`--help`, as a newcomer needs it. The parser's own runs to 500 lines of Python types and Trainer options."""

import argparse
import inspect
import pkgutil
import textwrap
from functools import partial
from typing import Literal, get_args, get_origin

from stitchwork.defaults import DEFAULT_EPOCHS
from stitchwork.training.config import add_run_arguments
from stitchwork.training.config_file import ConfigParser

FIRST_RUN = """A first run:
  stitchwork init labels.csv > config.yaml
  stitchwork check --config config.yaml
  stitchwork fit --config config.yaml --trainer.default_root_dir runs
  stitchwork test --ckpt_path runs/latest/best.ckpt
  stitchwork predict --ckpt_path runs/latest/best.ckpt --input new_photos

With no photos at hand, begin with `stitchwork demo_data`.
`stitchwork COMMAND --help` lists a command's options."""

AS_OPTIONS = """Each setting is a key in the config, and an option with dots that overrides it:
  --data.size "[160, 320]" --model.init_args.lr 1e-3 --trainer.max_epochs 20
--print_config lists the Trainer's other options."""
AS_FOR_FIT = "It also takes the settings that `stitchwork fit --help` lists."

UNLISTED = ("help", "data", "trainer", "wandb")  # the last three take a file for a whole section
SETTINGS_GO_UNDER = {"data.tasks": "data.tasks.<name>.init_args", "data.augment": "data.augment"}
SECTIONS = {
    "": "Options",
    "data": "Data",
    "model": "Model",
    "trainer": "Lightning's Trainer",
    "wandb": "Weights & Biases",
}

WORDING = {
    "config": "A YAML file of settings. Repeat it to stack several; the later ones win.",
    "print_config": "Print every setting as it would be used, and stop.",
    "data.tasks.help": "List the settings of a kind of task: --data.tasks.help Multiclass",
    "data.augment": "Random changes to training photos, or null for none. Default: mild ones.",
    "data.augment.help": "List the settings of data.augment.",
    "model": "SharedTrunk, CrossStitch or your own class. Backbone, lr and the like go under model.init_args.",
    "model.help": "List a model's settings: --model.help SharedTrunk",
    "trainer.max_epochs": f"Passes over the training rows. Default: {DEFAULT_EPOCHS}, unless max_steps is set.",
    "trainer.max_steps": "Stop after this many optimiser steps. Default: no limit.",
    "trainer.max_time": "Stop after DD:HH:MM:SS, with a usable model. The same command trains on.",
    "trainer.default_root_dir": "Where each run gets its folder.",
    "trainer.accelerator": "cpu, gpu or auto.",
    "trainer.devices": "How many devices on each machine, or which, such as [0, 2]. Default: every GPU.",
    "trainer.num_nodes": "How many machines.",
    "trainer.precision": "Default: bf16-mixed where the hardware computes in it, else 32-true.",
    "trainer.accumulate_grad_batches": "Compute each step in this many parts, to save memory.",
    "trainer.gradient_clip_val": "The largest norm of a step's gradient.",
    "trainer.log_every_n_steps": "Steps between two entries in the training log.",
    "trainer.callbacks": "Lightning callbacks to add.",
}
"""In place of the libraries' own. The Trainer's options that are not here are left out."""


class HelpfulParser(ConfigParser):
    """Parses as ever, and writes its help as one line of plain words for each option."""

    def format_help(self, formatter: object = None) -> str:
        if self._subcommands_action:
            commands = {name: own.description for name, own in self._subcommands_action.choices.items()}
            return _page("stitchwork COMMAND [options]", self.description, {"Commands": commands}, FIRST_RUN)
        actions = {action.dest: action for action in self._actions if action.dest not in UNLISTED}
        if self.usage is None:  # the parser makes such a one for each `--<key>.help`
            return self._class_help(actions)
        if "model" not in actions:
            hidden, ending = ["config", "print_config"], ""
        elif self.prog.endswith(" fit"):
            hidden, ending = [key for key in actions if key.startswith("trainer.") and key not in WORDING], AS_OPTIONS
        else:
            add_run_arguments(run := ConfigParser())
            hidden, ending = [action.dest for action in run._actions], AS_FOR_FIT
        sections: dict[str, dict[str, str]] = {title: {} for title in SECTIONS.values()}
        for key, action in actions.items():
            if key not in hidden:
                label = f"--{key}" if action.option_strings else str(action.metavar)
                sections[SECTIONS.get(key.partition(".")[0], SECTIONS[""])][label] = _describe(action)
        return _page(self.usage, self.description, sections, ending)

    def _class_help(self, actions: dict[str, argparse.Action]) -> str:
        key, _, class_path = str(self.description).removeprefix("Help for --").partition(".help=")
        summary = (inspect.getdoc(pkgutil.resolve_name(class_path)) or "").partition("\n\n")[0]
        place = SETTINGS_GO_UNDER.get(key, f"{key}.init_args")
        rows = {name.removeprefix(f"{key}."): _describe(action) for name, action in actions.items()}
        return _page(argparse.SUPPRESS, summary, {f"Its settings, under {place}": rows})


def usage(name: str, parser: argparse.ArgumentParser, takes_config: bool) -> str:
    """The command with only what it cannot do without."""
    words = ["stitchwork", name, *["--config FILE"] * takes_config]
    for action in parser._actions:
        if action.required and action.dest.partition(".")[0] not in SECTIONS:
            words.append(f"--{action.dest} PATH" if action.option_strings else str(action.metavar))
    return " ".join(words) + " [options]" * (name != "init")


def _describe(action: argparse.Action) -> str:
    text = WORDING.get(action.dest, action.help or "")
    hint = getattr(action, "_typehint", None)
    first, *others = [hint] if get_origin(hint) is Literal else get_args(hint) or [None]
    if get_origin(first) is Literal and others in ([], [type(None)]):
        text, *default = text.partition("Default")
        text = f"{text} One of {', '.join(map(str, get_args(first)))}. {''.join(default)}"
    if "Default" in text or action.default in (None, [], argparse.SUPPRESS):
        return text
    return f"{text} Default: {str(action.default).lower() if isinstance(action.default, bool) else action.default}."


def _page(usage: str, description: str | None, sections: dict[str, dict[str, str]], ending: str = "") -> str:
    layout = partial(argparse.RawDescriptionHelpFormatter, max_help_position=30)
    summary = textwrap.fill(description or "", 79)
    page = argparse.ArgumentParser(None, usage, summary, ending, formatter_class=layout, add_help=False)
    for title, rows in sections.items():
        group = page.add_argument_group(title)
        for label, text in rows.items():
            group.add_argument("row", metavar=label, help=text.replace("%", "%%"))
    return page.format_help()
