"""The `tune` command."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from filelock import FileLock

from stitchwork.data.sources import Rows
from stitchwork.errors import require, suggest
from stitchwork.files import write_json
from stitchwork.models import MultiTaskModel
from stitchwork.models.scoring import Scorer
from stitchwork.reports.console import figure, say, tolerating_failure
from stitchwork.studies.changes import changed, value_at, with_model_settings
from stitchwork.studies.costs import estimate_training, sample_batch
from stitchwork.studies.rows import StudyData, prepare_rows
from stitchwork.studies.space import SETTINGS, Space, read_space
from stitchwork.studies.study import Study
from stitchwork.studies.training_run import RESULT, Scores, TrainingRun, read_result
from stitchwork.studies.trial import Trial
from stitchwork.studies.tune_page import BASELINE, as_text, write_page, write_table
from stitchwork.training.config import Config, load_config, make_model
from stitchwork.training.earlier_runs import pin_sources
from stitchwork.training.prepare import build

if TYPE_CHECKING:
    from stitchwork.studies.search import Search

FORMAT = 1


def tune(
    *configs: str | Path | Config,
    space: dict[str, Any] | str | Path,
    sampler: Literal["grid", "random", "tpe"] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    prune: bool | None = None,
    metric: str | None = None,
    direction: Literal["max", "min"] | None = None,
    baseline: bool | None = None,
    jobs: int | None = None,
) -> Path:
    """Search a config's settings for the best validation score. Returns the study's folder.

    Args:
        space: A YAML file of dotted keys, each with a list of values or a range. It may also set the next seven.
        sampler: Default: grid if every key has a list, and tpe otherwise.
        trials: How many settings to try. Default: the whole grid, or 20.
        folds: Cross-validate over this many folds of the training and validation rows.
        prune: Give up trials that are behind the median. Default: true, except for a grid.
        metric: What to optimise. Default: val/score.
        direction: Default: the metric's own.
        baseline: Also train the config as it is, to see what the search has gained.
        jobs: Trials at a time on this machine. Default: as many as there are GPUs for, or one.
    """
    from stitchwork.studies.search import Search  # Optuna is slow to import, and other commands need not wait

    config, sources = pin_sources(load_config(*configs))
    options = {"sampler": sampler, "trials": trials, "folds": folds, "prune": prune, "metric": metric}
    asked = read_space(space, config, options | {"direction": direction, "baseline": baseline})
    data, model = prepare_rows(config, None)
    # These texts name the study's folder, so the fields of Space and Range are part of the stored format.
    essentials = {key: str(value) for key, value in vars(asked).items() if key not in ("trials", "baseline")}
    study = Study("tune", config, data, {"search": essentials}, jobs)
    build(model, data, config)
    _require_metric(asked.metric, model, data)
    seconds, once = estimate_training(model, data, config, study.device, study.ranks)
    del model
    splits, photos = [study.pool.rows], f"{len(data.photos['train']):,} train, {len(data.photos['val']):,} val"
    if asked.folds:
        fold_of_row = study.pool.folds(asked.folds, data, config)
        splits = [study.pool.validating(fold_of_row == fold) for fold in range(asked.folds)]
        photos = f"{len(fold_of_row):,} in {asked.folds} stratified folds" + f", by {data.group}" * bool(data.group)
        seconds *= (asked.folds - 1) * len(fold_of_row) / len(data.photos["train"])

    folders = [study.folder / "trials" / f"{number + 1:03}" for number in range(asked.trials)]
    tuning = Tuning(study, config, asked, splits, Search(asked, folders, config["seed_everything"]))
    listed = [Trial(f"trial {n + 1}", own, partial(tuning.run, own, n), seconds) for n, own in enumerate(folders)]
    if asked.baseline:
        folder = study.folder / "trials" / BASELINE
        listed.insert(0, Trial(BASELINE, folder, partial(tuning.run, folder, None), seconds))
    plan = [
        f"{asked.sampler} search for the {'highest' if asked.maximise else 'lowest'} {asked.metric}"
        + ", giving up weak trials, which shortens the time below" * asked.prune,
        *(f"  {key}: {as_text(own) if isinstance(own, list) else own}" for key, own in asked.parameters.items()),
        f"{data.unit}: {photos}; the test split is not used",
    ]
    study.begin(sources, plan, listed, once)
    if study.run(listed):
        tuning.conclude(listed)
    return study.folder


def _require_metric(metric: str, model: MultiTaskModel, data: StudyData) -> None:
    """Only scoring tells what a task's metrics are called, so this scores a few rows."""
    names, photos = ["val/score", "val/loss"], data.photos["val"]
    if metric not in names:
        batch = sample_batch(photos, np.unique(photos.labelled.argmax(axis=0)), model.device)
        scorer = Scorer(data.tasks)
        with torch.no_grad():
            scorer.add(model.eval().predict_step(batch), batch)
        scorer.finish("val")
        for task, (rows, outputs, targets) in zip(data.tasks, scorer.scored, strict=True):
            if len(rows):
                names += [f"val/{task.name}/{name}" for name in ("loss", *task.metrics(outputs, targets))]
    require(metric in names, f"metric: there is no {metric!r}. {suggest(metric, names)}")


@dataclass
class Tuning:
    study: Study
    config: Config
    space: Space
    splits: list[Rows]  # one for each fold
    search: "Search"

    def run(self, folder: Path, number: int | None, own_process: bool) -> str:
        """`number` is None for the config as it is."""
        with FileLock(self.study.folder / ".lock"):  # so that each proposal knows of all earlier ones
            if not (folder / SETTINGS).exists():
                write_json(folder / SETTINGS, {} if number is None else self.search.propose(number))
        settings, metric = json.loads((folder / SETTINGS).read_bytes()), self.space.metric
        config = changed(self.config, settings)
        values: list[float] = []
        runs, curve = [], []
        for fold, rows in enumerate(self.splits):
            name = f"{folder.name}, fold {fold + 1}" if self.space.folds else folder.name
            subfolder = folder / (f"fold-{fold + 1}" if self.space.folds else "run")
            judge = partial(self._is_hopeless, list(values)) if self.space.prune and number is not None else None
            training = TrainingRun(name, subfolder, self.study.placed(config), rows, metric=metric, judge=judge)
            runs.append(run := training.result(own_process))
            require(metric in run["best"], f"{metric} is undefined for this trial.")
            curve += [[100 * fold + done, fmean([*values, value])] for done, value in run["curve"]]
            values.append(run["best"][metric])
            if run["pruned"]:
                break
        common = [key for key in run["best"] if all(key in own["best"] for own in runs)]
        result = {"value": fmean(values), "by_fold": values, "pruned": run["pruned"], "curve": curve}
        result["scores"] = {key: fmean(own["best"][key] for own in runs) for key in common}
        write_json(folder / RESULT, result | {"seconds": sum(own["seconds"] for own in runs)})
        tried = ", ".join(f"{key.rpartition('.')[2]} {as_text(value)}" for key, value in settings.items())
        return f"{'pruned at ' * run['pruned']}{figure(result['value'])}" + f" with {tried}" * bool(tried)

    def _is_hopeless(self, earlier_folds: list[float], done: int, scores: Scores) -> bool:
        step, metric = 100 * len(earlier_folds) + done, self.space.metric
        if step >= 100 * len(self.splits) or metric not in scores:
            return False
        return self.search.is_hopeless(step, fmean([*earlier_folds, scores[metric]]))

    def conclude(self, trials: list[Trial]) -> None:
        study, space = self.study, self.space
        records = [self._record(trial) for trial in trials]
        failures = {trial.name: own["error"] for trial, own in zip(trials, records, strict=True) if own["error"]}
        write_table(study.folder / "trials.csv", records, space.metric)
        complete = [own for own in records if own["state"] == "complete"]
        require(complete, f"Every trial failed. The logs are in {study.folder}. {next(iter(failures.values()), '')}")
        best = (max if space.maximise else min)(complete, key=lambda own: own["value"])
        config = changed(self.config, {} if best["trial"] == BASELINE else best["settings"])
        file = study.write_best(config, "The best settings that `tune` found. trials.csv lists all that it tried.")
        findings = {"metric": space.metric, "maximise": space.maximise, "sampler": space.sampler, "folds": space.folds}
        findings |= {"best": best, "trials": records, "failures": failures}
        write_json(study.folder / "tune.json", {"format": FORMAT, **findings})

        by_fold = f", the mean of {', '.join(map(figure, best['by_fold']))}" * bool(space.folds)
        winner = "the config as it is" if best["trial"] == BASELINE else f"trial {best['trial']}"
        lines = [f"Best {space.metric}: {figure(best['value'])}{by_fold}, by {winner}:"]
        say("\n  ".join(lines + [f"{key}: {as_text(value)}" for key, value in best["settings"].items()]))
        if complete[0]["trial"] == BASELINE != best["trial"]:
            say(f"The config as it is scores {figure(complete[0]['value'])}.")
        if failures:
            say(f"{len(failures)} of {len(trials)} trials failed. The same command tries them again.")
        with tolerating_failure("The page", "trials.csv has all the figures."):
            say(f"The trials are in {study.folder / 'trials.csv'} and {write_page(study.folder, findings, space)}.")
        say(f"The best of many scores is partly luck. For a fair one, `test` the run of: fit --config {file}")

    def _record(self, trial: Trial) -> dict[str, Any]:
        result, file = read_result(trial.folder), trial.folder / SETTINGS
        tried = json.loads(file.read_bytes()) if file.exists() else {}
        return {
            "trial": trial.folder.name.lstrip("0"),
            "state": "failed" if result is None else "pruned" if result.pop("pruned") else "complete",
            "settings": tried or self._own_settings(),
            **(result or {"value": None, "by_fold": [], "curve": [], "scores": {}, "seconds": None}),
            "error": trial.failure(self.study.began),
        }

    def _own_settings(self) -> dict[str, Any]:
        """The searched settings as the config has them, or as its model fills them in."""
        config = with_model_settings(self.config, **make_model(self.config["model"]).resolved_settings())
        return {key: value_at(config, key) for key in self.space.parameters}
