"""All that is worth showing about one split, gathered once for the report and for W&B."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from stitchwork.data.module import ImageData
from stitchwork.data.splits import SPLIT_NAMES
from stitchwork.models import MultiTaskModel
from stitchwork.models.scoring import Scored
from stitchwork.reports.bootstrap import bootstrap_intervals
from stitchwork.reports.gallery import Gallery
from stitchwork.tasks import Task

Review = dict[str, Any]
"""JSON data, so that `test` can add its split to a report without scoring the other again."""


def review_split(model: MultiTaskModel, data: ImageData, split: str, by_task: Sequence[Scored], photos: bool) -> Review:
    """Without `photos`, the galleries stay empty."""
    chosen, photos = data.splits == SPLIT_NAMES.index(split), photos and not data.features
    names, groups = data.images[chosen].tolist(), None if data.groups is None else data.groups[chosen]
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
        "group": None if groups is None else data.group,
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
