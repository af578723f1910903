"""Turning the parser's nested complaints into one sentence, with the nearest valid choice."""

import inspect
import pkgutil
import re
from pathlib import Path

from jsonargparse import ArgumentParser

from stitchwork.data.augment import Augment
from stitchwork.errors import suggest
from stitchwork.models import MultiTaskModel
from stitchwork.registry import subclasses
from stitchwork.tasks import Task

BASES: dict[str, type[object]] = {"model": MultiTaskModel, "data.tasks": Task}
NO_CLASS = r"(?:dot import path string|import path format|valid subclass of \w+\. Got value(?=: None)): (\S+)"
TYPE_WORDS = {"int": "a whole number", "float": "a number", "bool": "true or false", "str": "text"}


def explain(complaint: str, parser: ArgumentParser) -> str:
    keys = re.findall(r'Parser key "([^"]+)"', complaint)
    key = ".init_args.".join(dict.fromkeys(keys))
    options = [option[2:] for option in parser._option_string_actions if re.fullmatch(r"--[\w.]+(?<!help)", option)]

    if unknown := re.search(r"[Oo]ption '([^']+)' is not accepted|does not accept option '([^']+)'", complaint):
        name = unknown[1] or unknown[2]
        if classes := re.findall(r"class_path '([^']+)'", complaint):
            owner = pkgutil.resolve_name(classes[-1])
            return f"{key}: {owner.__name__} has no setting {name!r}. {suggest(name, constructor_arguments(owner))}"
        if key == "data.augment":
            return f"{key} has no setting {name!r}. {suggest(name, constructor_arguments(Augment))}"
        group = re.search(r"Group '([^']+)'", complaint)
        return _unknown_key(f"{group[1]}.{name}" if group else name, options)
    if unknown := re.search(r"unrecognized arguments: (?:--)?([^\s=]+)", complaint):
        return _unknown_key(unknown[1], options)
    if (unknown := re.search(NO_CLASS, complaint)) and key in BASES:
        choices = [name for name, cls in subclasses(BASES[key]).items() if not inspect.isabstract(cls)]
        trouble = "a class is missing" if unknown[1] == "None" else f"there is no class {unknown[1]!r}"
        return f"{key}: {trouble}. {suggest(unknown[1], choices)}"
    if key == "config" and (
        path := re.search(r"Unable to load config '([^'{]+)'|File does not exist: '([^']+)'", complaint)
    ):
        given = Path(path[1] or path[2])
        if not given.exists():
            nearby = [file.name for file in given.parent.glob("*.y*ml")]
            return f"--config: {given} does not exist. {suggest(given.name, nearby) if nearby else ''}"
    return _wrong_value(key, complaint) or _shorten(complaint)


def constructor_arguments(cls: type) -> list[str]:
    constructors = [vars(ancestor)["__init__"] for ancestor in cls.__mro__ if "__init__" in vars(ancestor)]
    names = [name for constructor in constructors for name in inspect.signature(constructor).parameters]
    return [name for name in names if name not in ("self", "args", "kwargs")]


def _unknown_key(key: str, options: list[str]) -> str:
    """Compare the first step of the key that goes wrong with its siblings, or else find the key elsewhere."""
    if key == "ckpt_path":
        return "No --ckpt_path is needed: the same command continues its run. To start from one, use `init_from`."
    steps = key.split(".")
    depth = max(d for d in range(len(steps)) if any(option.split(".")[:d] == steps[:d] for option in options))
    siblings = [path[: depth + 1] for o in options if (path := o.split("."))[:depth] == steps[:depth]]
    wrong = ".".join(steps[: depth + 1])
    models = subclasses(MultiTaskModel).values()  # type: ignore[type-abstract]
    of_models = [
        f"model.init_args.{name}" for cls in models for name in constructor_arguments(cls) if "model" in options
    ]
    everywhere = options + of_models
    moved = [option for option in everywhere if option.rpartition(".")[2] == steps[depth]]
    hint = f"Did you mean {moved[0]!r}?" if moved else suggest(steps[depth], [path[-1] for path in siblings])
    return f"There is no setting {wrong!r}. {hint}"


def _wrong_value(key: str, complaint: str) -> str | None:
    innermost = complaint.rpartition('Parser key "')[2]
    value = re.search(r"(?:Got|Given) value: (.*)", innermost)
    if not value or "class_path" in innermost.partition("Given value")[0]:
        return None
    if choices := re.search(r"Literal\[([^\]]+)\]", innermost):
        numbers = " It may also be a number." if "<class 'float'>" in innermost else ""
        names = re.findall(r"'([^']+)'", choices[1])
        return f"{key} cannot be {value[1]!r}. {suggest(value[1], names)}{numbers}"
    kinds = dict.fromkeys(re.findall(r"Expected a <class '(\w+)'>", innermost))
    wanted = " or ".join(
        TYPE_WORDS.get(kind, "a list" if kind == "tuple" else f"a {kind}") for kind in kinds if kind != "NoneType"
    )
    quoting = " YAML reads yes, no, on and off as true or false unless they are in quotes." * (
        value[1] in ("True", "False")
    )
    return f"{key} must be {wanted}, but is {value[1]}.{quoting}" if wanted else None


def _shorten(complaint: str) -> str:
    noise = ("Does not validate", "Subtypes:", "Errors:", "Given value", "- Expected a <class 'NoneType'>")
    lines = [line.strip() for line in complaint.splitlines()]
    return " ".join(line.removeprefix("- ") for line in lines if line and not line.startswith(noise))[:600]
