"""One default changed at a time, on validation rows of three data sets.

Few rows train, so that many are left to score on, and so that the easy tasks have errors to compare.
"""

import tempfile
from pathlib import Path

import pandas as pd
from runs import DENSENET, Config, arguments, config, data_sets, model_settings, run_all, validation_scores

import stitchwork
from stitchwork.training.prepare import prepare

CUTS = {"bracol": (640, 790, [96, 192]), "symptoms": (320, 640, 128), "houses": (320, 640, 128)}
SHORT = {"data": {"views": 3}, "trainer": {"max_epochs": 6, "check_val_every_n_epoch": 6}}


CHANGES = {
    "defaults": {},
    "DenseNet121": model_settings(backbone=DENSENET),
    "ViT-S": model_settings(backbone="vit_small_patch16_224.augreg_in21k_ft_in1k"),
    "lr 3e-4": model_settings(lr=3e-4),
    "lr 3e-3": model_settings(lr=3e-3),
    "unfreeze 0.1": model_settings(unfreeze=0.1),
    "unfreeze 0.4": model_settings(unfreeze=0.4),
    "one_cycle": model_settings(schedule="one_cycle"),
    "twice the epochs": {"trainer": {"max_epochs": 12}},
    "average_weights 0.99": {"average_weights": 0.99},
    "crop 0.9": {"data": {"augment": {"crop": 0.9}}},
}
STITCH_CHANGES = {
    "CrossStitch": model_settings("CrossStitch"),
    "own_share 0.5": model_settings("CrossStitch", own_share=0.5),
    "stitch_lr_ratio 1": model_settings("CrossStitch", stitch_lr_ratio=1),
    "stitch_lr_ratio 100": model_settings("CrossStitch", stitch_lr_ratio=100),
}


def cut(data: Config, train: int, val: int, size: object, file: Path) -> Config:
    """A new split of the rows that are not for testing."""
    loaded, _ = prepare(stitchwork.load_config(config(data, 0)))
    root = Path(data.get("folder") or Path(data["table"]).parent)
    paths = [root / name for name in loaded.images]
    table = pd.read_csv(data["table"]) if "table" in data else pd.DataFrame({"symptom": [p.parent.name for p in paths]})
    rows = table.assign(image=paths)[loaded.splits != 2].sample(frac=1, random_state=0)
    if "group" in data:
        rows = rows.iloc[pd.factorize(rows[data["group"]])[0].argsort(kind="stable")]
        train -= rows[data["group"]].iloc[:train].eq(rows[data["group"]].iloc[train]).sum()
    rows.iloc[: train + val].assign(split=["train"] * train + ["val"] * val).to_csv(file, index=False)
    return {"table": str(file), "size": size, "tasks": data["tasks"]}


def cases(folder: Path, scratch: Path, seeds: list[int]) -> dict[tuple[str, str, int], Config]:
    data = {name: cut(own, *CUTS[name], scratch / f"{name}.csv") for name, own in data_sets(folder).items()}
    arms = [(change, name) for change in CHANGES for name in data] + [(change, "bracol") for change in STITCH_CHANGES]
    changes = CHANGES | STITCH_CHANGES
    return {
        (change, name, seed): stitchwork.load_config(config(data[name], seed), SHORT, changes[change])
        for change, name in arms
        for seed in seeds
    }


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        configs = cases(options.data.absolute(), Path(scratch), options.seeds)
        results = run_all(validation_scores, configs.values(), options.jobs)
    scores = pd.DataFrame(results, pd.MultiIndex.from_tuples(configs)).groupby(level=0, sort=False).mean()
    tasks = [key.split("/")[1] for key in scores if key.endswith("/accuracy")]
    errors = pd.DataFrame({task: 100 * (1 - scores[f"val/{task}/accuracy"]) for task in tasks})
    loss = scores[[f"val/{task}/loss" for task in tasks]].mean(axis=1)
    print(errors.assign(mean=errors.mean(axis=1), loss=loss, price=scores["val/price/mae"]).round(3).to_string())
