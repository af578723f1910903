"""Test-split scores of small models, before and after their temperatures and thresholds are applied."""

import copy
import tempfile
from pathlib import Path

import pandas as pd
import torch
from runs import Config, arguments, config, data_sets, run_all

import stitchwork
from stitchwork.data.table import read_table
from stitchwork.tasks import Multilabel
from stitchwork.tasks.classification import Classification

BACKBONE = "mobilenetv3_small_100.lamb_in1k"
FITTED = ("temperature", "threshold", "thresholds")


def figures(task: Classification, outputs: torch.Tensor, targets: torch.Tensor) -> dict[str, float]:
    probabilities, metrics = task.exported(outputs), task.metrics(outputs, targets)
    if isinstance(task, Multilabel):
        of_truth = probabilities.where(targets == 1, 1 - probabilities)
    else:
        of_truth = probabilities.gather(1, targets.long()[:, None])
    return {"log loss": -of_truth.log().mean().item(), "ece": metrics["ece"], "f1": metrics["f1"]}


def before_and_after(own: Config, *shared: Config) -> Config:
    folder = stitchwork.fit(own, *shared, {"report": False})
    predictor = stitchwork.Predictor(folder / "best.ckpt")
    table = read_table(Path(own["data"]["table"]))[(pd.read_csv(folder / "split.csv")["split"] == "test").to_numpy()]
    root = Path(own["data"].get("root") or Path(own["data"]["table"]).parent)
    images = torch.stack([predictor.preprocessing.load(root / name) for name in table["image"]])
    rows = []
    for task, outputs in zip(predictor.tasks, predictor.outputs(images), strict=True):
        if isinstance(task, Classification):
            targets, plain = torch.from_numpy(task.encode(table[task.source_columns()])), copy.copy(task)
            fitted = {key: value for key, value in vars(task).items() if key in FITTED}
            vars(plain).update(dict.fromkeys(fitted))
            before, after = figures(plain, outputs, targets), figures(task, outputs, targets)
            pairs = {f"{key} {when}": at[key] for key in before for when, at in (("before", before), ("after", after))}
            rows.append({"task": task.name, "seed": own["seed_everything"], "fitted": [*fitted.values()], **pairs})
    return {"rows": rows}


if __name__ == "__main__":
    options = arguments(__doc__)
    leaves, houses = (data_sets(options.data)[name] for name in ("bracol", "houses"))
    symptoms = {"class_path": "Multilabel", "init_args": {"columns": ["miner", "rust", "phoma", "cercospora"]}}
    leaves |= {"size": [80, 160], "tasks": leaves["tasks"] | {"symptoms": symptoms}}
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        photos = pd.read_csv(houses["table"])
        photos.assign(five_bedrooms=photos["bedrooms"] >= 5).to_csv(file.name, index=False)
        tasks = houses["tasks"] | {"five_bedrooms": "Binary"}
        houses |= {"table": file.name, "root": str(options.data / "houses"), "size": 112, "tasks": tasks}
        configs = [config(data, seed, backbone=BACKBONE) for data in (leaves, houses) for seed in options.seeds]
        results = pd.DataFrame(row for own in run_all(before_and_after, configs, options.jobs) for row in own["rows"])
    print(results.round(3).to_string(index=False))
    print(results.drop(columns=["seed", "fitted"]).groupby("task", sort=False).mean().round(3).to_string())
