"""Configs that differ from a study's own in a few dotted keys."""

import copy
import inspect
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from stitchwork.errors import require, suggest
from stitchwork.models import MultiTaskModel
from stitchwork.registry import subclasses
from stitchwork.training.config import Config, load_config
from stitchwork.training.config_errors import constructor_arguments

ROW_KEYS = ("table", "folder", "root", "image", "features", "split", "group", "missing", "drop")
SPLIT_KEYS = ("val_share", "test_share", "split_seed", "split_from")
LABEL_KEYS = ("column", "columns", "files", "annotations")
PLACE_KEYS = ("accelerator", "devices", "num_nodes", "strategy", "default_root_dir", "max_time")


def changed(config: Config, changes: dict[str, Any]) -> Config:
    """The checked config with each dotted key set. A new model class keeps the settings that it also has."""
    config = copy.deepcopy(config)
    for key, value in sorted(changes.items(), key=lambda change: change[0] != "model.class_path"):
        if key == "model.class_path":
            config["model"] = _as_class(config["model"], str(value))
        section, (*parents, leaf) = config, _steps(config, key)
        for step in parents:
            if not isinstance(section.get(step), dict):
                section[step] = {}
            section = section[step]
        section[leaf] = copy.deepcopy(value)
    return load_config(config)


def with_model_settings(config: Config, **settings: Any) -> Config:
    """Unlike `changed`, without checking them."""
    return config | {"model": config["model"] | {"init_args": config["model"].get("init_args", {}) | settings}}


def value_at(config: Config, key: str) -> Any:
    value: Any = config
    for step in _steps(config, key):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def dotted(settings: dict[Any, Any], config: Config, prefix: str = "") -> dict[str, Any]:
    """Settings that may be nested as in a config, by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        is_section = isinstance(value, dict) and isinstance(value_at(config, key), dict)
        flat |= dotted(value, config, f"{key}.") if is_section else {key: value}
    return flat


def require_same_rows(config: Config, keys: Iterable[str]) -> None:
    """Scores on other rows or labels cannot be compared."""
    for key in keys:
        top, second, *rest = [*_steps(config, key), ""]
        fixed = top == "data" and second in ("", *ROW_KEYS, *SPLIT_KEYS)
        fixed |= (top, second) == ("trainer", "limit_val_batches")
        if (top, second) == ("data", "tasks"):
            fixed = len(rest) < 3 or rest[-2] in LABEL_KEYS
            tasks = config["data"]["tasks"]
            require(fixed or rest[0] in tasks, f"{key}: there is no such task. {suggest(rest[0], tasks)}")
        require(not fixed, f"{key} cannot vary, since all trials must score the same rows and labels. Set it once.")
        require(
            not (top == "trainer" and second in PLACE_KEYS),
            f"{key} cannot vary, since it is about the whole study. Set it in the config.",
        )


def _steps(config: Config, key: str) -> list[str]:
    """As on the command line, `init_args` may be left out. A task's name may hold dots."""
    steps: list[str] = []
    section: Any = config
    while key:
        section = section if isinstance(section, dict) else {}
        known = [name for name in section if f"{key}.".startswith(f"{name}.")]
        if "class_path" in section and key.partition(".")[0] not in ("class_path", "init_args"):
            step = "init_args"
        else:
            step = max(known, key=len, default=key.partition(".")[0])
            key = key[len(step) + 1 :]
        steps.append(step)
        section = section.get(step)
    return steps or [""]


def _as_class(section: Config, name: str) -> Config:
    cls = subclasses(MultiTaskModel).get(name)  # type: ignore[type-abstract]
    with suppress(ImportError, AttributeError, ValueError):  # the parser explains a name that is no class
        cls = cls or pkgutil.resolve_name(name)
    accepted = constructor_arguments(cls) if inspect.isclass(cls) else []
    settings = section.get("init_args", {})
    return {"class_path": name, "init_args": {key: value for key, value in settings.items() if key in accepted}}
