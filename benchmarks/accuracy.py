"""Test scores of both models on DenseNet121, and a check that `predict` gives the same accuracy."""

import pandas as pd
from runs import DENSENET, Config, arguments, config, data_sets, run_all

import stitchwork

SHOWN = ["stress/accuracy", "severity/accuracy", "room/f1", "price/mae", "price/median_mae"]


def test_scores(*configs: Config) -> Config:
    folder = stitchwork.fit(*configs)
    scores = stitchwork.test(folder / "best.ckpt")
    table = configs[0]["data"]["table"]
    predicted = pd.read_csv(stitchwork.predict(folder / "best.ckpt", table, folder / "predictions.csv"))
    labels, in_test = pd.read_csv(table), pd.read_csv(folder / "split.csv")["split"] == "test"
    for task in {"stress", "severity", "room"} & set(labels):
        right = (predicted[task] == labels[task])[in_test].mean()
        assert abs(right - scores[f"test/{task}/accuracy"]) < 1e-6, f"predict gives {right} for {task}"
    return {name: scores[f"test/{name}"] for name in SHOWN if f"test/{name}" in scores}


if __name__ == "__main__":
    options = arguments(__doc__)
    data = data_sets(options.data)
    arms = [("bracol", "SharedTrunk"), ("bracol", "CrossStitch"), ("houses", "SharedTrunk")]
    cases = [(name, model, seed) for name, model in arms for seed in options.seeds]
    configs = [config(data[name] | {"views": "fresh"}, seed, model, backbone=DENSENET) for name, model, seed in cases]
    results = run_all(test_scores, configs, options.jobs)
    frame = pd.DataFrame(results, pd.MultiIndex.from_tuples(cases, names=["data", "model", "seed"]))
    print(frame.round(4).to_string(), frame.groupby(["data", "model"]).mean().round(4).to_string(), sep="\n\n")
