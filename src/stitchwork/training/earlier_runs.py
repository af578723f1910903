"""The earlier runs that a config starts from: `init_from` and `data.split_from`."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stitchwork.data.assignment import SplitRecord, recorded_splits
from stitchwork.errors import require
from stitchwork.models.checkpoint import KEY
from stitchwork.models.starts import read_start
from stitchwork.training.config import Config
from stitchwork.training.run_folder import STUDY, read_state


def start_paths(config: Config) -> list[str]:
    init_from = config["model"].get("init_args", {}).get("init_from")
    return list(init_from.values()) if isinstance(init_from, dict) else [init_from] if init_from else []


def pin_sources(config: Config) -> tuple[Config, dict[str, str]]:
    """The config with the links in these paths followed, and what each path was found to mean.

    A run that starts from `latest/best.ckpt` becomes `latest` itself. While it is unfinished, that path keeps the
    meaning that the run recorded, so that the same command continues it. So it does for a study, which has no
    checkpoint of its own.
    """
    config, meanings = copy.deepcopy(config), {}

    def pin(path: Any) -> Any:
        if isinstance(path, dict):
            return {task: pin(own) for task, own in path.items()}
        if path:
            target = Path(path).resolve()
            run, study = read_state(target.parent), read_state(target.parent, STUDY)
            state = run if run and not run["finished"] else study
            recorded = state["sources"] if state else {}
            meanings[path] = recorded.get(path, str(target))
        return meanings.get(path)

    for section, key in ((config["data"], "split_from"), (config["model"].get("init_args", {}), "init_from")):
        if key in section:
            section[key] = pin(section[key])
    return config, meanings


def starting_weights(config: Config) -> list[str]:
    """A hash of each checkpoint that the model starts from."""
    return [read_start(path).digest for path in start_paths(config)]


def earlier_split(config: Config) -> SplitRecord | None:
    """The split to keep. A warm start must not be scored on photos that its weights were trained on."""
    paths = [*filter(None, [config["data"]["split_from"]]), *start_paths(config)]
    runs = {path: read_start(path).checkpoint[KEY] for path in paths}
    if not runs:
        return None
    records = {path: run["split"] for path, run in runs.items()}
    merged = SplitRecord(
        photos=torch.cat([record["photos"] for record in records.values()]),
        splits=torch.cat([record["splits"] for record in records.values()]),
        columns={path: run["spec"].get("features", {}).get("columns", []) for path, run in runs.items()},
    )
    for path, record in records.items():
        photos = record["photos"].numpy()
        require(
            np.array_equal(recorded_splits(merged, photos), recorded_splits(record, photos)),
            f"init_from: {path} was scored on photos that another of these runs trained on. "
            f"Train them all on one split, with `data.split_from: {path}`.",
        )
    return merged
