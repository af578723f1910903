"""The `compare` command."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stitchwork.data.splits import VAL
from stitchwork.errors import require
from stitchwork.files import write_json
from stitchwork.problems import notice
from stitchwork.reports.bootstrap import FEWEST_GROUPS
from stitchwork.reports.console import figure, say, tolerating_failure
from stitchwork.studies.arms import ALONE, Arm, plan_arms
from stitchwork.studies.changes import with_model_settings
from stitchwork.studies.compare_page import gains_table, write_page
from stitchwork.studies.gains import Runs
from stitchwork.studies.intervals import deal_blocks
from stitchwork.studies.measuring import measure_run
from stitchwork.studies.recommendation import recommend
from stitchwork.studies.rows import StudyData, prepare_rows
from stitchwork.studies.study import Study, config_identity, digest
from stitchwork.studies.training_run import WEIGHTS, TrainingRun, read_result
from stitchwork.studies.trial import Trial
from stitchwork.training.config import Config, load_config
from stitchwork.training.earlier_runs import pin_sources, start_paths

FORMAT = 1
MOST_SEEDS = 100


def compare(
    *configs: str | Path | Config,
    seeds: int = 3,
    depths: int | list[float | str] = 3,
    cross_stitch: bool = True,
    pairs: bool = False,
    balancing: list[str] | None = None,
    arms: dict[str, dict[str, Any]] | None = None,
    jobs: int | None = None,
) -> Path:
    """Find out whether sharing a network helps each task, and how much to share. Returns the study's folder.

    Args:
        seeds: How often each arm is trained, with seeds from `seed_everything` on.
        depths: How many branch points to spread over the layers that train, or a list of `branch_at` values.
        cross_stitch: Try CrossStitch, both directly and from the single-task runs.
        pairs: With three or more tasks, also train every two together, for the affinity matrix.
        balancing: Loss-balancing methods to try on the shared trunk, such as [uncertainty, pcgrad].
        arms: Further arms by name, each with the settings that it changes, such as {light: {model.dropout: 0}}.
        jobs: Trials at a time on this machine. Default: as many as there are GPUs for, or one.
    """
    require(0 < seeds <= MOST_SEEDS, f"seeds must be from 1 to {MOST_SEEDS}, but is {seeds}.")
    config, sources = pin_sources(load_config(*configs))
    if config["early_stopping"]:
        notice("`compare` ignores `early_stopping`, so that every arm trains for the same steps.")
        config["early_stopping"] = None
    require(len(config["data"]["tasks"]) > 1, "`compare` needs two or more tasks. For one task's settings, use `tune`.")
    data, _ = prepare_rows(config, None)
    study = Study("compare", config, data, {}, jobs)
    groups = study.pool.groups[study.pool.rows.splits == VAL]
    for task, labelled in zip(data.tasks, data.photos["val"].labelled.T, strict=True):
        require(
            (count := len(np.unique(groups[labelled]))) >= FEWEST_GROUPS,
            f"Task {task.name!r} has labels for {count} distinct validation photos or groups, too few to compare "
            f"on. It takes {FEWEST_GROUPS} or more: move some to the validation split, or raise `data.val_share`.",
        )
    planned = plan_arms(study, config, depths, cross_stitch, pairs, balancing or [], arms or {})
    comparison = Comparison(study, planned, seeds, deal_blocks(groups), data)
    trials = comparison.all_trials()
    plan = [
        f"tasks: {', '.join(config['data']['tasks'])}",
        f"{data.unit}: {len(data.photos['train']):,} train, {len(groups):,} val; the test split is not used",
        f"arms: {'; '.join(arm.name for arm in planned)}",
        f"seeds: {seeds}, from {config['seed_everything']} on",
    ]
    study.begin(sources, plan, trials, planned[0].estimate.once)
    if study.run(trials):
        comparison.conclude(data, len(np.unique(groups)))
    return study.folder


class Comparison:
    def __init__(self, study: Study, arms: list[Arm], seeds: int, blocks: np.ndarray, data: StudyData) -> None:
        self.study, self.arms, self.seeds, self.blocks = study, {arm.name: arm for arm in arms}, seeds, blocks
        self.trials: dict[str, list[list[Trial]]] = {arm.name: [] for arm in arms}  # by arm and seed
        for arm in arms:
            essentials = config_identity(arm.config, data)
            if arm.kind == "variant":  # which may differ in just what a continued run is free to change
                essentials |= {key: arm.config["trainer"][key] for key in ("precision", "accumulate_grad_batches")}
            for seed in range(seeds):
                self.trials[arm.name].append([self._trial(arm, part, seed, essentials) for part in arm.parts])

    def all_trials(self) -> list[Trial]:
        return [trial for seed in range(self.seeds) for own in self.trials.values() for trial in own[seed]]

    def _trial(self, arm: Arm, tasks: tuple[str, ...], seed: int, essentials: dict[str, Any]) -> Trial:
        config = arm.config | {"seed_everything": arm.config["seed_everything"] + seed}
        name = f"{tasks[0]} alone" if arm.kind == "alone" else arm.name
        readable = re.sub(r"[^a-zA-Z0-9.]+", "-", name).strip("-.")[:40]
        key = digest([arm.name, essentials, tasks])
        folder = self.study.folder / "trials" / f"{readable}-seed{config['seed_everything']}-{key}".lstrip("-")
        name += f", seed {config['seed_everything']}"
        if arm.kind == "alone":
            # With no other task there is nothing to branch from, and a trunk is quicker to build than a tower.
            config = with_model_settings(config, branch_at=None)
        if tasks and isinstance(starts := config["model"]["init_args"].get("init_from"), dict):
            config = with_model_settings(config, init_from={own: starts[own] for own in tasks if own in starts} or None)
        needs = self.trials[ALONE][seed] if arm.kind == "warm" else []
        if needs:
            config = self._warm(arm, config, seed)
        measure = partial(measure_run, self.blocks)
        run = TrainingRun(
            name, folder, config, self.study.pool.rows, tasks, measure=measure, keep_weights=arm.kind == "alone"
        )
        return Trial(name, folder, partial(_train, self.study, run), arm.estimate.each, needs)

    def _warm(self, arm: Arm, config: Config, seed: int) -> Config:
        folders = [trial.folder.absolute() for trial in self.trials[ALONE][seed]]
        starts = {task: str(folder / WEIGHTS) for task, folder in zip(config["data"]["tasks"], folders, strict=True)}
        return with_model_settings(config, init_from=starts, **arm.resolved)

    def conclude(self, data: StudyData, groups: int) -> None:
        study = self.study
        failures = {trial.name: error for trial in self.all_trials() if (error := trial.failure(study.began))}
        results = {
            name: [[own for trial in trials if (own := read_result(trial.folder))] for trials in by_seed]
            for name, by_seed in self.trials.items()
        }
        require(
            any(len(runs) == len(data.tasks) for runs in results[ALONE]),
            f"No seed trained every task alone, so there is nothing to compare with. The logs are in {study.folder}. "
            + " ".join(f"{name}: {error}" for name, error in list(failures.items())[:1]),
        )
        runs = Runs(data.tasks, list(self.arms.values()), results)
        arms = {name: self._facts(self.arms[name], results) | gains for name, gains in runs.by_arm().items()}
        first_seed = self.arms[ALONE].config["seed_everything"]
        findings: dict[str, Any] = {
            "format": FORMAT,
            "recommendation": recommend(arms, self.seeds),
            "seeds": list(range(first_seed, first_seed + self.seeds)),
            "validation": {"rows": len(self.blocks), "groups": groups},
            "tasks": {
                task.name: {"rows": runs.facts[task.name]["rows"], "metric": metric, "higher_is_better": sign > 0}
                for task in data.tasks
                for metric, sign in [runs.metric_behind_score(task)]
            },
            "arms": arms,
            "rare_classes": runs.rare_classes(),
            "affinity": runs.affinity(),
            "stitches": runs.stitches(),
            "failures": failures,
        }
        chosen = self.arms[findings["recommendation"]["arm"]]
        seed = next((seed for seed, runs in enumerate(results[chosen.name]) if runs), 0)
        config = self._warm(chosen, chosen.config, seed) if chosen.kind == "warm" else chosen.config
        if chosen.kind == "warm" and (starts := start_paths(chosen.config)):  # trials do not record the test rows
            config = config | {"data": config["data"] | {"split_from": config["data"]["split_from"] or starts[0]}}
        best = study.write_best(config, "The arm that `compare` recommends. compare.html says why.")
        write_json(study.folder / "compare.json", findings)
        say(gains_table(findings))
        say("\n".join(findings["recommendation"]["text"]))
        with tolerating_failure("The page", "compare.json has all the figures."):
            say(f"The report is {write_page(study.folder, findings)}.")
        say(f"To train that model: fit --config {best}")

    def _facts(self, arm: Arm, results: dict[str, list[list[dict[str, Any]]]]) -> dict[str, Any]:
        """Training is for one seed, and includes that of the runs from which the arm starts."""
        counted = [arm.name, *([ALONE] if arm.kind == "warm" else [])]
        complete = [[runs for runs in results[name] if len(runs) == len(self.arms[name].parts)] for name in counted]
        training = {
            unit: sum(sum(run[unit] for runs in seeds for run in runs) / len(seeds) for seeds in complete if seeds)
            for unit in ("steps", "seconds")
        }
        failed = self.seeds - len(complete[0])
        design = {"kind": arm.kind, "depth": arm.depth, "balancing": arm.balancing}
        return design | arm.cost | {"training": training, "failed": failed}


def _train(study: Study, run: TrainingRun, own_process: bool) -> str:
    run.config = study.placed(run.config)
    tasks = run.result(own_process)["tasks"]
    return ", ".join(f"{name} {figure(own['figures']['score'][0])}" for name, own in tasks.items())
