"""All that is worth showing about one split, gathered once for the report and for W&B."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from stitchwork.data.module import ImageData
from stitchwork.data.splits import SPLIT_NAMES
from stitchwork.data.table import find_column
from stitchwork.models import MultiTaskModel
from stitchwork.models.scoring import Scored
from stitchwork.reports.bootstrap import bootstrap_intervals
from stitchwork.reports.gallery import Gallery
from stitchwork.tasks import Task
from stitchwork.tasks.cells import as_names

Review = dict[str, Any]
"""JSON data, so that `test` can add its split to a report without scoring the other again."""


def review_split(
    model: MultiTaskModel, data: ImageData, split: str, by_task: Sequence[Scored], group: str | None, photos: bool
) -> Review:
    """`group` names the column whose rows belong together. Without `photos`, the galleries stay empty."""
    names = data.images[data.splits == SPLIT_NAMES.index(split)].tolist()
    groups = _groups(data, split, group)
    gallery = Gallery(model.cpu().eval().requires_grad_(False), data.photos[split], names)
    tasks = {}
    for task, scored in zip(model.spec.tasks, by_task, strict=True):
        rows, outputs, targets = scored
        if len(rows):
            tasks[task.name] = {
                "count": len(rows),
                "metrics": _metrics(task, scored, rows.numpy() if groups is None else groups[rows.numpy()]),
                "exhibits": {key: asdict(own) for key, own in task.exhibits(outputs, targets).items()},
                "mistakes": [asdict(own) for own in gallery.worst(task, scored)] if photos else [],
            }
    return {
        "photos": len(names),
        "group": None if groups is None else group,
        "tasks": tasks,
        "suspects": [asdict(own) for own in gallery.suspects(by_task)] if photos else [],
    }


def _metrics(task: Task, scored: Scored, groups: np.ndarray) -> list[dict[str, Any]]:
    _, outputs, targets = scored
    rescorers = task.rescorers(outputs, targets)
    intervals, figures = bootstrap_intervals(rescorers, groups), task.metrics(outputs, targets)
    guesses = {
        guess: task.metrics(row.to(outputs).expand_as(outputs), targets)
        for guess, row in task.constant_guesses(targets).items()
    }
    return [
        {
            "name": name,
            "value": float(figures[name]),
            "interval": intervals.get(name),
            "guesses": {guess: float(own[name]) for guess, own in guesses.items()},
        }
        for name in rescorers
        if math.isfinite(figures.get(name, math.nan))
    ]


def _groups(data: ImageData, split: str, group: str | None) -> np.ndarray | None:
    """A number for each row's group, or None if the data has no such column. An empty cell is a group of its own."""
    rows = data.read_rows(split_is_optional=True) if group else None
    if rows is None or not (column := find_column(rows.cells, str(group))):
        return None
    by_path = as_names(rows.cells[column]).replace("", None).groupby(rows.paths.to_numpy()).first()
    codes = pd.factorize(by_path.reindex(data.photos[split].paths.to_pylist()))[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
