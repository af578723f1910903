"""Scores over a whole split, the same for any batch size and any number of ranks."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from stitchwork.data.dataset import Batch
from stitchwork.errors import NonFiniteLoss, require
from stitchwork.ranks import gather
from stitchwork.tasks import Task


class Scored(NamedTuple):
    """One task's labelled rows of a split, in the table's order and as `Task.summarise` left them."""

    rows: Tensor  # positions in the split
    outputs: Tensor
    targets: Tensor


NO_ROWS = (torch.zeros(0, dtype=torch.long), torch.zeros(0), torch.zeros(0))


class Scorer:
    """Keeps each labelled row as its task summarises it, and scores them all at once in the table's order."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.seen: list[list[tuple[Tensor, ...]]] = [[] for _ in tasks]
        self.scored: list[Scored] = []  # of all ranks, once finished

    def add(self, outputs: Sequence[Tensor], batch: Batch) -> None:
        for index, (task, labelled) in enumerate(zip(self.tasks, batch.labelled.T, strict=True)):
            if labelled.any():
                kept = task.summarise(outputs[index][labelled], batch.targets[index][labelled])
                self.seen[index].append(tuple(values.cpu() for values in (batch.rows[labelled], *kept)))

    def finish(self, split: str) -> dict[str, float]:
        """The split's figures. All ranks must call this."""
        for parts in zip(*gather([_concatenate(seen) for seen in self.seen]), strict=True):
            columns = _concatenate([part for part in parts if part]) or NO_ROWS
            self.scored.append(Scored(*(column[columns[0].argsort()] for column in columns)))
        self.seen.clear()
        return split_scores(self.tasks, self.scored, split)


def split_scores(tasks: Sequence[Task], scored: Sequence[Scored], split: str) -> dict[str, float]:
    """Figures by `<split>/<task>/<metric>`, without those that are undefined."""
    scores: dict[str, float] = {}
    task_scores, total_loss = [], 0.0
    for task, (rows, outputs, targets) in zip(tasks, scored, strict=True):
        figures: dict[str, float] = {"count": len(rows)}
        if len(rows):
            figures["loss"] = task.summary_loss(outputs, targets).double().mean().item()
            if not math.isfinite(figures["loss"]):
                raise NonFiniteLoss([task.name], f"on the {split} split")
            figures |= {name: _number(value) for name, value in task.metrics(outputs, targets).items()}
            require("score" in figures, f"Task {task.name!r}: `metrics` must include `score`, where higher is better.")
            task_scores.append(figures["score"])
            total_loss += task.weight * figures["loss"]
        scores |= {f"{split}/{task.name}/{name}": value for name, value in figures.items() if math.isfinite(value)}
    return {f"{split}/score": fmean(task_scores), f"{split}/loss": total_loss, **scores} if task_scores else scores


def _number(value: float) -> float:
    """A tensor or a NumPy scalar could not be written to metrics.json."""
    return value if isinstance(value, int) else float(value)


def _concatenate(parts: Sequence[tuple[Tensor, ...]]) -> tuple[Tensor, ...]:
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))
