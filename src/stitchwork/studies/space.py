"""What `tune` searches: the settings' values or ranges, and how to go through them."""

import math
import random
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from stitchwork.data.table import require_path
from stitchwork.errors import StitchworkError, require, suggest
from stitchwork.studies.changes import changed, require_same_rows, value_at
from stitchwork.training.config import Config
from stitchwork.training.config_file import read_settings

SETTINGS = "settings.json"  # the values that a trial was given
SAMPLERS = ("grid", "random", "tpe")
DEFAULT_TRIALS, MOST_TRIALS, MOST_FOLDS = 20, 10_000, 100
OPTIONS = {
    "sampler": str,
    "trials": int,
    "folds": int,
    "prune": bool,
    "metric": str,
    "direction": str,
    "baseline": bool,
}
RANGE_KEYS = ("min", "max", "log", "step")
LOWER_IS_BETTER = "loss|mae|rmse|ece|error|angle"
HIGHER_IS_BETTER = r"score|accuracy|f1|precision|recall|auroc|kappa|r2|match|m?iou|m?ap\d*|delta\d|within"
EXAMPLE = "a list such as [0.1, 0.3], or a range such as {min: 1e-4, max: 1e-2, log: true}"


@dataclass
class Range:
    min: float
    max: float
    log: bool = False
    step: float | None = None

    def __str__(self) -> str:
        return (
            f"{self.min:g} to {self.max:g}" + " on a log scale" * self.log + (f" by {self.step:g}" if self.step else "")
        )

    @property
    def is_whole(self) -> bool:
        return all(isinstance(own, int) for own in (self.min, self.max, self.step or 1))


Parameter = list[Any] | Range


@dataclass
class Space:
    parameters: dict[str, Parameter]
    sampler: str
    trials: int
    folds: int | None
    prune: bool
    metric: str
    maximise: bool
    baseline: bool

    def grid(self) -> list[dict[str, Any]]:
        """In a shuffled order, so that the first trials are a fair sample."""
        points = [dict(zip(self.parameters, own, strict=True)) for own in product(*self.parameters.values())]  # type: ignore[arg-type]
        random.Random(0).shuffle(points)
        return points


def read_space(source: str | Path | dict[str, Any], config: Config, overrides: dict[str, Any]) -> Space:
    """`overrides` win over the source's own options, unless they are None."""
    if not isinstance(source, dict):
        require_path(Path(source), "space")
        require(Path(source).is_file(), f"space: {source} is a folder. Name a YAML file.")
    content = dict(source) if isinstance(source, dict) else read_settings(Path(source))
    options = {key: content.pop(key, None) for key in OPTIONS} | {k: v for k, v in overrides.items() if v is not None}
    try:
        if isinstance(listed := content.pop("parameters", None), dict):
            for key in content:
                raise StitchworkError(f"there is no option {key!r}. {suggest(key, OPTIONS)}")
        parameters = _parameters(listed or content)
        require(parameters, "there is nothing to search. Name a setting, as in `model.init_args.lr: [1e-3, 1e-2]`.")
        _check(parameters, config)
        return _space(parameters, options)
    except StitchworkError as error:
        raise StitchworkError(f"{'space' if isinstance(source, dict) else source}: {error}") from error


def _parameters(settings: Any, prefix: str = "") -> dict[str, Parameter]:
    require(isinstance(settings, dict), "`parameters` must hold one `setting: values` on each line.")
    parameters: dict[str, Parameter] = {}
    for name, value in settings.items():
        key = f"{prefix}{name}"
        value = value["values"] if isinstance(value, dict) and set(value) == {"values"} else value
        if isinstance(value, dict) and set(value) & {*RANGE_KEYS, "low", "high"}:
            parameters[key] = _range(key, value)
        elif isinstance(value, dict):
            parameters |= _parameters(value, f"{key}.")
        else:
            require(isinstance(value, list | tuple) and value, f"{key} needs {EXAMPLE}.")
            parameters[key] = list({repr(own): own for own in value}.values())
    return parameters


def _range(key: str, given: dict[str, Any]) -> Range:
    require({"min", "max"} <= set(given) <= set(RANGE_KEYS), f"{key} needs {EXAMPLE}. A range may also have a `step`.")
    own = Range(**given)
    numbers = [own.min, own.max, 1 if own.step is None else own.step]
    require(
        all(type(number) in (int, float) and math.isfinite(number) for number in numbers) and type(own.log) is bool,
        f"{key}: min, max and step must be numbers, and log true or false.",
    )
    require(own.min < own.max, f"{key}: min must be below max.")
    require(not own.log or (own.min > 0 and own.step is None), f"{key}: a log scale needs a min above 0, and no step.")
    if own.step is not None:
        steps = (own.max - own.min) / own.step if own.step > 0 else 0.5
        require(math.isclose(steps, round(steps)), f"{key}: step must lead from min to max in whole steps.")
    return own


def _check(parameters: dict[str, Parameter], config: Config) -> None:
    """Refuses keys and types that no trial could use. A value that a model refuses only fails its own trials."""
    require_same_rows(config, parameters)
    lists = {key: [own.min, own.max] if isinstance(own, Range) else own for key, own in parameters.items()}
    for place in range(min(max(map(len, lists.values())), DEFAULT_TRIALS)):
        checked = changed(config, {key: own[place % len(own)] for key, own in lists.items()})
        for key, own in parameters.items():
            if isinstance(own, Range) and isinstance(value_at(checked, key), float):  # as for 0 to 1 of a share
                own.min, own.max = float(own.min), float(own.max)


def _space(parameters: dict[str, Parameter], options: dict[str, Any]) -> Space:
    for key, kind in OPTIONS.items():
        wanted = {str: "text", int: "a whole number", bool: "true or false"}[kind]
        require(options[key] is None or type(options[key]) is kind, f"{key} must be {wanted}, not {options[key]!r}.")
    ranges = [key for key, own in parameters.items() if isinstance(own, Range)]
    sampler = (options["sampler"] or ("tpe" if ranges else "grid")).lower()
    trials, folds = options["trials"], options["folds"]
    require(sampler in SAMPLERS, f"there is no sampler {sampler!r}. {suggest(sampler, SAMPLERS)}")
    require(trials is None or 0 < trials <= MOST_TRIALS, f"trials must be from 1 to {MOST_TRIALS:,}, but is {trials}.")
    require(folds is None or 1 < folds <= MOST_FOLDS, f"folds must be from 2 to {MOST_FOLDS}, but is {folds}.")
    size = math.inf if ranges else math.prod([len(own) for own in parameters.values() if isinstance(own, list)])
    if sampler == "grid":
        require(not ranges, f"a grid needs a list of values for {', '.join(ranges)}. Or use `sampler: tpe`.")
        require(size <= MOST_TRIALS, f"the grid has {size:,} points, over {MOST_TRIALS:,}. Use `sampler: tpe`.")
    trials = int(min(trials or (size if sampler == "grid" else DEFAULT_TRIALS), size))
    prune = sampler != "grid" if options["prune"] is None else options["prune"]
    metric = options["metric"] or "val/score"
    require(metric.startswith("val/"), f"metric must be of the validation split, such as val/score, not {metric!r}.")
    of_tasks = [key for key in parameters if key.startswith("data.tasks.")]
    require(
        not (of_tasks and metric.endswith("/loss")),
        f"varying {', '.join(of_tasks)} changes what {metric} measures. Optimise another metric, such as val/score.",
    )
    maximise = _maximise(metric, options["direction"])
    return Space(parameters, sampler, trials, folds, prune, metric, maximise, bool(options["baseline"]))


def _maximise(metric: str, direction: str | None) -> bool:
    if direction is not None:
        require(direction[:3] in ("max", "min"), f"direction must be max or min, not {direction!r}.")
        return direction.startswith("max")
    words = metric.rpartition("/")[2].split("_")  # a class's name may follow the metric's
    known = [word for word in words if re.fullmatch(f"{LOWER_IS_BETTER}|{HIGHER_IS_BETTER}", word)]
    require(known, f"say whether {metric} should be high or low, with `direction: max` or `direction: min`.")
    return not re.fullmatch(LOWER_IS_BETTER, known[0])
