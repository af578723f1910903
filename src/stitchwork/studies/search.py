"""Asking Optuna what to try next, and when to give up.

The trials' folders are the only record. Each question is put to a study that is rebuilt from them in memory, so a
kill can leave no database half written, and no trial stuck as running.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from stitchwork.data.dataset import derive_seed
from stitchwork.studies.space import SETTINGS, Parameter, Range, Space
from stitchwork.studies.training_run import read_result

RANDOM_TRIALS = 6  # before TPE takes over
TRIALS_BEFORE_PRUNING = 3
PERCENT_BEFORE_PRUNING = 30  # high rates and strong regularisation start slowly
REDRAWS = 50
DIGITS = 3


@dataclass
class Search:
    space: Space
    folders: list[Path]  # by the trial's number
    seed: int
    _ended: dict[Path, FrozenTrial] = field(default_factory=dict)

    def propose(self, number: int) -> dict[str, Any]:
        """Seeded by the trial's number, so that neither parallel processes nor a restart repeat a proposal."""
        if self.space.sampler == "grid":
            return self.space.grid()[number]
        study = self._study(derive_seed(self.seed, number))
        tried = [self._values(trial.params) for trial in study.trials]
        for _ in range(REDRAWS):
            if (values := self._values(study.ask(self._distributions()).params)) not in tried:
                break
            study.sampler = optuna.samplers.RandomSampler(derive_seed(self.seed, number, len(study.trials)))
        return values

    def is_hopeless(self, step: int, value: float) -> bool:
        """Whether a trial is behind the median of the complete ones at a step, which counts 100 to a fold."""
        if 0 < step % 100 < PERCENT_BEFORE_PRUNING:  # each fold starts anew
            return False
        study = self._study(self.seed)
        trial = study.ask()
        trial.report(value, step)
        return trial.should_prune()

    def _study(self, seed: int) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # To TPE, a trial that is running or has failed counts as a poor one, so it looks elsewhere.
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
        study = optuna.create_study(
            direction="maximize" if self.space.maximise else "minimize",
            sampler=tpe if self.space.sampler == "tpe" else optuna.samplers.RandomSampler(seed),
            pruner=optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING, PERCENT_BEFORE_PRUNING),
        )
        study.add_trials(filter(None, map(self._recorded, self.folders)))
        return study

    def _recorded(self, folder: Path) -> FrozenTrial | None:
        if folder in self._ended or not (folder / SETTINGS).exists():
            return self._ended.get(folder)
        values, result = json.loads((folder / SETTINGS).read_bytes()), read_result(folder)
        known: dict[str, Any] = {
            "params": {key: _encode(own, values[key]) for key, own in self.space.parameters.items()},
            "distributions": self._distributions(),
        }
        if result is None:
            return create_trial(state=TrialState.RUNNING, **known)
        state = TrialState.PRUNED if result["pruned"] else TrialState.COMPLETE
        self._ended[folder] = create_trial(
            state=state, value=result["value"], intermediate_values=dict(result["curve"]), **known
        )
        return self._ended[folder]

    def _distributions(self) -> dict[str, BaseDistribution]:
        return {key: _distribution(own) for key, own in self.space.parameters.items()}

    def _values(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: _decode(own, params[key]) for key, own in self.space.parameters.items()}


def _distribution(parameter: Parameter) -> BaseDistribution:
    if not isinstance(parameter, Range):
        return CategoricalDistribution([json.dumps(value) for value in parameter])  # Optuna takes no lists as choices
    if parameter.is_whole:
        return IntDistribution(int(parameter.min), int(parameter.max), parameter.log, int(parameter.step or 1))
    return FloatDistribution(parameter.min, parameter.max, parameter.log, parameter.step)


def _encode(parameter: Parameter, value: Any) -> Any:
    return value if isinstance(parameter, Range) else json.dumps(value)


def _decode(parameter: Parameter, value: Any) -> Any:
    """Numbers are rounded, so that what is printed is what was trained."""
    if not isinstance(parameter, Range):
        return json.loads(value)
    if parameter.is_whole:
        return value
    width = abs(value) if parameter.log else parameter.max - parameter.min
    rounded = round(value, 12 if parameter.step else DIGITS - 1 - int(f"{width:e}".partition("e")[2]))
    return min(max(rounded, parameter.min), parameter.max)
