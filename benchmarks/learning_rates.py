"""Validation accuracy at the range test's suggestion, against a coarse grid of rates."""

import statistics

import pandas as pd
from runs import Config, arguments, config, data_sets, run_all, validation_scores

GRIDS = {
    "convnext_tiny.in12k_ft_in1k": [1e-4, 3e-4, 1e-3, 3e-3],
    "densenet121.tv_in1k": [1e-3, 3e-3, 1e-2, 3e-2],
    "resnet18.a1_in1k": [3e-3, 1e-2, 3e-2, 1e-1],
    "vit_small_patch16_224.augreg_in21k_ft_in1k": [3e-4, 1e-3, 3e-3, 1e-2],
}


def accuracy(*configs: Config) -> Config:
    """The mean over the tasks, in points."""
    scores = validation_scores(*configs)
    return {"accuracy": 100 * statistics.mean([v for key, v in scores.items() if key.endswith("/accuracy")] or [0])}


if __name__ == "__main__":
    options = arguments(__doc__)
    data = data_sets(options.data)
    cases = [
        (name, backbone, lr, seed)
        for seed in options.seeds
        for name in ("bracol", "symptoms")
        for backbone, grid in GRIDS.items()
        for lr in ("auto", *grid)
    ]
    configs = [config(data[name], seed, backbone=backbone, lr=lr) for name, backbone, lr, seed in cases]
    frame = pd.DataFrame(cases, columns=["data", "backbone", "lr", "seed"]).astype(str)
    frame["accuracy"] = [result["accuracy"] for result in run_all(accuracy, configs, options.jobs)]
    table = frame.pivot_table("accuracy", ["data", "backbone"], "lr")
    print(table.assign(gap=table["auto"] - table.drop(columns="auto").max(axis=1)).round(1).to_string())
