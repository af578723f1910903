"""What each ingredient of configs/densenet169.yaml contributes: the recipe on DenseNet121, with one taken out."""

from pathlib import Path

import pandas as pd
from runs import DENSENET, Config, arguments, data_sets, model_settings, run_all

import stitchwork
from stitchwork.reports.history import read_history

RECIPE = Path(__file__).absolute().parents[1] / "configs/densenet169.yaml"
SIZE = [96, 192]  # a third of the recipe's pixels
CHANGES = {
    "the recipe": {},
    "no unfreezing": model_settings(unfreeze=0.0),
    "no oversampling": {"data": {"oversample": []}},
    "no augmentation": {"data": {"augment": None}},
    "no dropout": model_settings(dropout=0.0),
    "AdamW with a warm-up": model_settings(optimizer="adamw", warmup=0.05),
    "AdamW without one": model_settings(optimizer="adamw"),
}
SHOWN = [f"val/{task}/{metric}" for task in ("stress", "severity") for metric in ("accuracy", "f1")]


def course(*configs: Config) -> Config:
    """The last epoch's scores, which no choice of the best epoch flatters, and the score on the way there."""
    history = pd.DataFrame(read_history(stitchwork.fit(*configs))).dropna(subset="val/score")
    scores = history["val/score"].tolist()
    return history.iloc[-1][SHOWN].to_dict() | {f"score at {epoch}": scores[epoch - 1] for epoch in (1, 3, 10)}


if __name__ == "__main__":
    options = arguments(__doc__)
    leaves = {"data": {"table": data_sets(options.data)["bracol"]["table"], "size": SIZE}}
    configs = {
        (name, seed): stitchwork.load_config(
            RECIPE, leaves, model_settings(backbone=DENSENET), change, {"seed_everything": seed}
        )
        for seed in options.seeds
        for name, change in CHANGES.items()
    }
    frame = pd.DataFrame(run_all(course, configs.values(), options.jobs), pd.MultiIndex.from_tuples(configs))
    frame = 100 * frame.drop(columns="seconds")
    by_change = frame.groupby(level=0, sort=False)
    print(by_change.mean().assign(sd=by_change["score at 10"].std()).round(1).to_string())
