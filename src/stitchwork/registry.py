"""Finding task and model classes by name. A name read from a checkpoint never causes an import."""

import importlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from stitchwork.errors import StitchworkError

T = TypeVar("T")


def class_name(cls: type) -> str:
    """The bare name for our own classes, so that checkpoints outlive a move; the import path for others."""
    return cls.__name__ if cls.__module__.startswith("stitchwork.") else f"{cls.__module__}.{cls.__qualname__}"


def subclasses(base: type[T]) -> dict[str, type[T]]:
    """Every imported subclass of `base`, by `class_name`."""
    found: dict[str, type[T]] = {}
    for cls in base.__subclasses__():
        found |= {class_name(cls): cls, **subclasses(cls)}
    return found


def imported_class(name: str, base: type[T]) -> type[T]:
    if cls := subclasses(base).get(name):
        return cls
    module = name.rpartition(".")[0]
    remedy = f"If you trust that code, add `--plugins+={module}`." if module else "Upgrade Stitchwork."
    raise StitchworkError(f"The checkpoint needs the class {name!r}, which is not loaded. {remedy}")


def search_working_directory() -> None:
    """Let the modules that the user names lie in the working directory, as they may under `python -m`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_plugins(modules: Iterable[str]) -> None:
    search_working_directory()
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise StitchworkError(f"plugins: cannot import {module!r}: {error}.") from error
