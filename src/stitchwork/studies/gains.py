"""From the runs of a comparison to each arm's gains over training alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stitchwork.studies.arms import ALONE, SHARED, Arm
from stitchwork.studies.intervals import WORSE, Paired, family_size
from stitchwork.studies.measuring import Result
from stitchwork.tasks import Task


@dataclass
class Runs:
    """`results[arm][seed]` holds the results of those of the arm's networks that did not fail."""

    tasks: Sequence[Task]
    arms: Sequence[Arm]
    results: dict[str, list[list[Result]]]

    def __post_init__(self) -> None:
        self.whole = [arm.name for arm in self.arms if arm.kind != "pair"]
        self.facts = {name: own for seed in self.results[ALONE] for run in seed for name, own in run["tasks"].items()}

    def figure(self, arm: str, task: str, metric: str) -> np.ndarray:
        values = np.full((len(self.results[arm]), len(self.facts[task]["figures"]["score"])), np.nan)
        for row, runs in zip(values, self.results[arm], strict=True):
            for own in (run["tasks"][task]["figures"] for run in runs if task in run["tasks"]):
                row[:] = np.array(own.get(metric, np.nan), dtype=float)
        return values

    def paired(self, task: str, metric: str, arms: Sequence[str] = ()) -> Paired:
        return Paired({arm: self.figure(arm, task, metric) for arm in arms or self.whole}, self.facts[task]["blocks"])

    def _over_tasks(self, by_task: Sequence[dict[str, np.ndarray]]) -> Paired:
        means = {arm: np.mean([own[arm] for own in by_task], axis=0) for arm in self.whole}
        return Paired(means, min(own["blocks"] for own in self.facts.values()))

    def metric_behind_score(self, task: Task) -> tuple[str, int]:
        """The headline metric of which the score is a linear function, and 1 or -1 as higher or lower is better."""

        def on_all_rows(metric: str) -> np.ndarray:
            return np.concatenate([self.figure(arm, task.name, metric)[:, 0] for arm in self.whole])

        scores = on_all_rows("score")
        ran = np.isfinite(scores)
        metrics = {name: on_all_rows(name)[ran] for name in task.headline}
        for name, values in metrics.items():
            if np.array_equal(values, scores[ran]):
                return name, 1
        for name, values in metrics.items() if len(np.unique(scores[ran])) > 2 else ():
            if np.ptp(values) > 0 and abs(fit := np.corrcoef(values, scores[ran])[0, 1]) > 1 - 1e-9:
                return name, int(np.sign(fit))
        return "score", 1

    def _relative(self) -> Paired:
        """Each run's metric over its mean when trained alone. Differences of these are the mean relative gain."""
        by_task = []
        for task in self.tasks:
            metric, sign = self.metric_behind_score(task)
            values = self.paired(task.name, metric).arms
            alone = np.ma.masked_invalid(values[ALONE]).mean(axis=0).filled(np.nan)
            by_task.append({arm: sign * own / np.where(alone > 0, alone, np.nan) for arm, own in values.items()})
        return self._over_tasks(by_task)

    def by_arm(self) -> dict[str, dict[str, Any]]:
        scores = {task.name: self.paired(task.name, "score") for task in self.tasks}
        overall, relative = self._over_tasks([own.arms for own in scores.values()]), self._relative()
        summaries = {}
        for arm in self.whole:
            pairs = math.comb(len(self.whole), 2)
            families = {other: family_size(pairs, {arm, other} == {ALONE, SHARED}) for other in self.whole}
            against = {other: overall.gain(arm, other, families[other]) for other in self.whole if other != arm}
            task_gains = len(self.tasks) * family_size(len(self.whole) - 1, arm == SHARED)
            summaries[arm] = {
                "score": _mean(overall.arms[arm]),
                "score_by_seed": [_mean(own[None]) for own in overall.arms[arm]],
                "gain": against.get(ALONE),
                "relative_gain": None if arm == ALONE else relative.gain(arm, ALONE, families[ALONE]),
                "behind": [other for other, gain in against.items() if gain and gain["verdict"] == WORSE],
                "tasks": {
                    task.name: {
                        "metrics": {
                            name: _mean(self.figure(arm, task.name, name)) for name in ("score", *task.headline)
                        },
                        "gain": None if arm == ALONE else scores[task.name].gain(arm, ALONE, task_gains),
                    }
                    for task in self.tasks
                },
            }
        return summaries

    def rare_classes(self) -> list[dict[str, Any]]:
        rare = [(task, name, facts) for task, own in self.facts.items() for name, facts in own["rare_classes"].items()]
        others, found = [arm for arm in self.whole if arm != ALONE], []
        for task, name, facts in rare:
            paired = self.paired(task, facts["metric"])
            paired.blocks = min(paired.blocks, facts["support"])
            gains = {arm: paired.gain(arm, ALONE, len(others) * len(rare)) for arm in others}
            figures = {"metric": facts["metric"].removesuffix(f"_{name}"), "alone": _mean(paired.arms[ALONE])}
            found.append({"task": task, "class": name, **facts, **figures, "gains": gains})
        return found

    def affinity(self) -> dict[str, dict[str, Any]]:
        """Each task's gain from sharing a trunk with just one other. Empty unless the pairs were trained."""
        names = [task.name for task in self.tasks]
        pairs = {arm.name: arm.parts[0] for arm in self.arms if arm.kind == "pair"}
        pairs = {SHARED: tuple(names)} if len(names) == 2 else pairs
        matrix = {}
        for task in names if pairs else []:
            partners = {arm: next(name for name in two if name != task) for arm, two in pairs.items() if task in two}
            paired = self.paired(task, "score", [*dict.fromkeys([*self.whole, *partners])])
            matrix[task] = {name: paired.gain(arm, ALONE, 2 * len(pairs)) for arm, name in partners.items()}
        return matrix

    def stitches(self) -> dict[str, dict[str, list[list[float]]]]:
        """By arm and stage, what each task's tower takes from each, as the mean over channels and seeds."""
        found = {}
        for arm in self.whole:
            learnt = [run["stitches"] for seed in self.results[arm] for run in seed]
            if learnt and learnt[0]:
                found[arm] = {unit: np.mean([own[unit] for own in learnt], axis=0).tolist() for unit in learnt[0]}
        return found


def _mean(values: np.ndarray) -> float | None:
    """Over the seeds that have a value on all rows."""
    known = values[np.isfinite(values[:, 0]), 0]
    return float(known.mean()) if len(known) else None
