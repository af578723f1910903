"""What belongs to a run rather than to a split: its curves, and what its towers share."""

import numpy as np
import pandas as pd

from stitchwork.models import MultiTaskModel
from stitchwork.tasks import Task
from stitchwork.tasks.exhibits import Chart, Matrix, Series

MOST_POINTS = 200


class Curves:
    """Charts of a run's history, by optimiser step."""

    def __init__(self, history: list[dict[str, float]]) -> None:
        self.history = history

    def overall(self) -> list[Chart]:
        return [
            *self._chart("Total loss", "loss", validation="val/loss", training="train/loss"),
            *self._chart("Score over all tasks", "score", validation="val/score"),
            *self._chart("Learning rate of the heads", "rate", rate="lr/heads"),
        ]

    def of_task(self, task: Task) -> list[Chart]:
        name, metric = task.name, task.leading_metric
        return [
            *self._chart("Loss", "loss", validation=f"val/{name}/loss", training=f"train/{name}/loss"),
            *self._chart(f"Validation {metric}", metric, validation=f"val/{name}/{metric}"),
        ]

    def _chart(self, title: str, y_title: str, **keys: str) -> list[Chart]:
        """The chart, or none if nothing was logged."""
        series = []
        for name, key in keys.items():
            points = pd.DataFrame([(row["step"], row[key]) for row in self.history if key in row])
            if len(points):
                x, y = points.groupby(points.index * MOST_POINTS // len(points)).mean().to_numpy().T.tolist()
                series.append(Series(name, x, y))
        return [Chart(title, "step", y_title, series, span=(0,))] if series else []


def sharing_by_depth(model: MultiTaskModel) -> list[Matrix]:
    """An overview, then each unit's mixture. Empty for a model that learns no sharing."""
    figures, names = model.sharing_figures(), [task.name for task in model.spec.tasks]
    ending = f"/{names[0]}_from_{names[0]}"
    units = {
        unit.partition("/")[2]: [[figures[f"{unit}/{taker}_from_{giver}"] for giver in names] for taker in names]
        for unit in (key.removesuffix(ending) for key in figures if key.endswith(ending))
    }
    if not units:
        return []
    sizes = np.abs(list(units.values()))
    borrowed = 1 - sizes.diagonal(axis1=1, axis2=2) / sizes.sum(axis=2)
    note = "The other towers' share of the absolute weights. The input is on the left."
    return [
        Matrix("Taken from other tasks", "task", "after stage", names, list(units), borrowed.T.tolist(), note),
        *(Matrix(f"Weights after {stage}", "task", "takes from", names, names, own) for stage, own in units.items()),
    ]
