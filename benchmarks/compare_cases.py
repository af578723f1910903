"""`compare` on cases whose answer is known: a gain, a harm, and no difference at all. It needs no data sets.

The photos are scikit-learn's handwritten digits, two to a photo: one in red and one in blue.
"""

import argparse
import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

import stitchwork

Config = dict[str, Any]

TRAINING_ROWS, VALIDATION_ROWS, STARVED_ROWS = 768, 400, 20
ONLY_SHARED = {"depths": 0, "cross_stitch": False}
TWINS = {f"twin {number}": {"seed_everything": 100 * number} for number in (1, 2, 3)}
"""The shared trunk again, with other seeds. With the same ones, they would simply give the same weights."""


def write_table(folder: Path, seed: int = 0) -> Path:
    digits, random = load_digits(), np.random.default_rng(seed)
    red = random.permutation(len(digits.target))[: TRAINING_ROWS + VALIDATION_ROWS]
    blue = np.concatenate([random.permutation(part) for part in np.split(red, [TRAINING_ROWS])])
    rows = pd.DataFrame({"red": digits.target[red], "blue": digits.target[blue]})
    rows["image"] = [f"{row}.png" for row in rows.index]
    rows["split"] = np.where(rows.index < TRAINING_ROWS, "train", "val")
    labelled = (rows.groupby("red").cumcount() < STARVED_ROWS // 10) | (rows["split"] == "val")
    rows["remainder"] = (rows["red"] % 5).astype(str).where(labelled)
    for name, first, second in zip(rows["image"], digits.images[red], digits.images[blue], strict=True):
        Image.fromarray((np.dstack([first, 0 * first, second]) * 255 / 16).astype(np.uint8)).save(folder / name)
    rows.to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def config(table: Path, tasks: Config, epochs: int, **network: int) -> Config:
    settings = {"backbone": "small_cnn", "backbone_args": {"depth": 2, **network}, "dropout": 0.0, "lr": 0.02}
    return {
        "data": {"table": table, "tasks": tasks, "size": 8, "augment": None, "batch_size": 96, "workers": 0},
        "model": {"class_path": "SharedTrunk", "init_args": settings},
        "trainer": {"max_epochs": epochs, "check_val_every_n_epoch": epochs, "default_root_dir": table.parent / "runs"},
        "wandb": {"mode": "disabled"},
    }


def starved(table: Path) -> Config:
    """The red digit's remainder by five has few labels, and follows from the digit, which has many."""
    remainder = {"class_path": "Multiclass", "init_args": {"weight": 0.1}}  # or a few labels would outweigh many
    return config(table, {"red": "Multiclass", "remainder": remainder}, epochs=8, width=16, dense=32)


def conflicting(table: Path) -> Config:
    """The two digits have nothing to do with each other, and the network has hardly room for one."""
    return config(table, {"red": "Multiclass", "blue": "Multiclass"}, epochs=8, width=4, dense=32)


def findings(own: Config, **options: Any) -> Config:
    with contextlib.redirect_stdout(io.StringIO()):
        return json.loads((stitchwork.compare(own, **ONLY_SHARED, **options) / "compare.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="each on another sample of the digits")
    found = []
    for repeat in range(parser.parse_args().repeats):
        with tempfile.TemporaryDirectory() as folder:
            table, seeds = write_table(Path(folder), repeat), {"seed_everything": 1000 * repeat}
            twins = {name: {"seed_everything": 1000 * repeat + own["seed_everything"]} for name, own in TWINS.items()}
            few, more = (findings(starved(table) | seeds, seeds=count)["arms"]["shared"]["tasks"] for count in (3, 5))
            harm = findings(conflicting(table) | seeds)
            same = findings(conflicting(table) | seeds, arms=twins)["arms"]
        identical = {"shared", *twins}
        found.append(
            {
                "starved task's gain": 100 * few["remainder"]["gain"]["value"],
                "its 95% interval is above 0": few["remainder"]["gain"]["interval"][0] > 0,
                "verdict, 3 seeds": few["remainder"]["gain"]["verdict"] == "better",
                "verdict, 5 seeds": more["remainder"]["gain"]["verdict"] == "better",
                "conflicting tasks' gain": 100 * harm["arms"]["shared"]["gain"]["value"],
                "alone recommended": harm["recommendation"]["arm"] == "alone",
                "identical arms told apart": any(identical & set(same[name]["behind"]) for name in identical),
            }
        )
    print(pd.DataFrame(found).round(1).to_string(), pd.DataFrame(found).mean().round(2).to_string(), sep="\n\n")
