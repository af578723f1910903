"""Balancing methods against fixed weights on BRACOL's validation split, and the CPU time of their steps."""

import statistics
import time
from typing import Any

import lightning as L
import pandas as pd
from runs import DENSENET, Config, arguments, config, data_sets, run_all, validation_scores
from scipy import stats

METHODS = ["fixed", "uncertainty", "dwa", "famo", "gradnorm", "pcgrad", "cagrad", "mgda", "upgrad"]
SIZE = [96, 192]  # a third of the usual pixels
SHOWN = ["val/score", "val/stress/accuracy", "val/severity/accuracy", "step_ms"]


class StepTimer(L.Callback):
    """CPU time from the start of one step to the next, in the last epoch, when the frozen stages' output is cached."""

    starts: list[float] = []  # noqa: RUF012 - on the class, since the config makes the instance

    def on_train_epoch_start(self, *_: Any) -> None:
        self.starts.clear()

    def on_train_batch_start(self, *_: Any) -> None:
        self.starts.append(time.process_time())


def timed_scores(*configs: Config) -> Config:
    timer = {"trainer": {"callbacks": [{"class_path": f"{__name__}.StepTimer"}]}, "data": {"workers": 0}}
    scores = validation_scores(*configs, timer)
    return scores | {"step_ms": 1000 * statistics.median(pd.Series(StepTimer.starts).diff().dropna())}


if __name__ == "__main__":
    options = arguments(__doc__)
    leaves = data_sets(options.data)["bracol"] | {"size": SIZE}
    cases = [(name, seed) for seed in options.seeds for name in METHODS]
    configs = [config(leaves, seed, backbone=DENSENET, balancing=name) for name, seed in cases]
    results = run_all(timed_scores, configs, options.jobs)
    frame = pd.DataFrame(results, pd.MultiIndex.from_tuples(cases, names=["method", "seed"]))[SHOWN]
    gains = (frame["val/score"] - frame.loc["fixed", "val/score"]).groupby("method")
    summary = frame.groupby("method").mean().assign(gain=gains.mean())
    summary["95% margin"] = gains.sem() * stats.t.ppf(0.975, len(options.seeds) - 1)
    print(frame.round(4).to_string(), summary.loc[METHODS].round(4).to_string(), sep="\n\n")
