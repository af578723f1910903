"""CPU seconds of every command and of the Python interface, for every kind of task, on a small and a large input.

The network is tiny and the photos are 32 pixels wide, so nearly all of the time is Stitchwork's own. `fit` trains one
epoch. Studies and the estimator take three steps in each training, since the rest would repeat `fit`. W&B is off.
Batches have 32 rows, but 8 in `lr_find` and otherwise 512 for the large table of numbers.
"""

import argparse
import contextlib
import gc
import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from PIL import Image

import stitchwork
from stitchwork.demo import write_demo_data
from stitchwork.demo_rooms import write_rooms

Config = dict[str, Any]

SMALL, LARGE = 200, {"pooled": 20_000, "dense": 5_000, "numbers": 200_000}
SIDE, FEATURES, ONE_BY_ONE = 32, 20, 100
NETWORK = {"backbone": "test_resnet", "pretrained": False, "unfreeze": 1.0}
FEW_STEPS = {"trainer": {"max_steps": 3}}
PROGRAM = (sys.executable, "-c", "from stitchwork.cli.main import main; main()")


def shipped_tasks(name: str) -> Config:
    return yaml.safe_load((Path(__file__).parents[1] / "configs" / name).read_text())["data"]["tasks"]


def demo_labels(folder: Path, rows: int) -> pd.DataFrame:
    """Of all five kinds, with gaps."""
    labels = pd.read_csv(write_demo_data(folder, SMALL), dtype=str).drop(columns="image")
    return labels.iloc[np.arange(rows) % SMALL].reset_index(drop=True)


def pooled(folder: Path, rows: int) -> tuple[Config, Config]:
    table, random = demo_labels(folder, rows), np.random.default_rng(0)
    table.insert(0, "image", [f"{row}.jpg" for row in range(rows)])
    for name in table["image"]:
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((SIDE, SIDE)).save(folder / name)
    table.to_csv(folder / "table.csv", index=False)
    return {"table": folder / "table.csv", "size": SIDE, "tasks": shipped_tasks("demo.yaml")}, NETWORK


def dense(folder: Path, rows: int) -> tuple[Config, Config]:
    tasks = {name: task for name, task in shipped_tasks("rooms.yaml").items() if name != "empty"}
    tasks["balls"]["init_args"]["annotations"] = folder / "boxes.json"
    return {"table": write_rooms(folder, rows, (SIDE, SIDE)), "size": SIDE, "tasks": tasks}, NETWORK


def numbers(folder: Path, rows: int) -> tuple[Config, Config]:
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, FEATURES)).round(3)).add_prefix("x")
    values.join(demo_labels(folder, rows)).to_csv(folder / "table.csv", index=False)
    data = {"table": folder / "table.csv", "features": ["x*"], "tasks": shipped_tasks("demo.yaml")}
    return data | {"batch_size": 32 if rows == SMALL else 512}, {"backbone": "dense"}


KINDS = {"pooled": pooled, "dense": dense, "numbers": numbers}


def cases(kind: str, folder: Path, rows: int, chosen: list[str] | None) -> dict[str, Callable[[], object]]:
    """In the order in which they run. If `fit` is not chosen, a short one fills the caches and gives the checkpoint."""
    data, network = KINDS[kind](folder, rows)
    config = {
        "data": data,
        "model": {"class_path": "SharedTrunk", "init_args": network},
        "trainer": {"max_epochs": 1, "devices": 1, "default_root_dir": folder / "runs"},
        "wandb": {"mode": "disabled"},
    }
    table = pd.read_csv(data["table"])
    inputs = table.filter(regex="^x") if kind == "numbers" else table["image"].map(lambda name: str(folder / name))
    times_fit = not chosen or "fit" in chosen
    checkpoint = cache(lambda: stitchwork.fit(config, {} if times_fit else FEW_STEPS | {"report": False}) / "best.ckpt")
    if not times_fit:
        cpu_seconds("getting ready", checkpoint)
    predictor = cache(lambda: stitchwork.Predictor(checkpoint()))
    kinds = {"digit": "Multiclass", "underlined": "Binary", "tilt": "Regression"}
    settings = {"model": config["model"], "data": {"size": data.get("size")}, **FEW_STEPS}
    estimator = stitchwork.MultiTaskEstimator(kinds, backbone=network["backbone"], config=settings)
    every = {
        "init": partial(stitchwork.init, data["table"]),
        "check": partial(stitchwork.check, config),
        "check again": partial(stitchwork.check, config),
        "fit": checkpoint,
        "lr_find": partial(stitchwork.lr_find, config, {"data": {"batch_size": 8}}),
        "validate": lambda: stitchwork.validate(checkpoint()),
        "test": lambda: stitchwork.test(checkpoint()),
        "predict": lambda: stitchwork.predict(checkpoint(), data["table"], folder / "predictions.csv"),
        "export": lambda: stitchwork.export(checkpoint(), folder / "model.onnx"),
        "tune": partial(stitchwork.tune, config, FEW_STEPS, space={"model.lr": [0.01]}, baseline=False),
        "compare": partial(stitchwork.compare, config, FEW_STEPS, seeds=1, depths=0, cross_stitch=False),
        "Predictor, one by one": lambda: [predictor()(inputs[row : row + 1]) for row in range(ONE_BY_ONE)],
        "Predictor": lambda: predictor()(inputs),
        "MultiTaskEstimator": lambda: estimator.fit(inputs, table[list(kinds)]).predict(inputs),
    }
    absent = {"init": kind == "numbers", "MultiTaskEstimator": kind == "dense"}  # which take no such data
    absent |= dict.fromkeys(["export", "Predictor, one by one"], rows > SMALL)  # to which the rows make no difference
    return {name: run for name, run in every.items() if not absent.get(name) and name in (chosen or every)}


def cpu_seconds(label: str, action: Callable[[], object]) -> float:
    gc.collect()
    gc.freeze()  # as the command line does once its libraries are loaded
    started = sum(os.times()[:4])
    with contextlib.redirect_stdout(io.StringIO()):
        action()
    seconds = sum(os.times()[:4]) - started
    print(f"{label}: {seconds:.2f} s", flush=True)
    return seconds


def time_start_up(folder: Path) -> None:
    for arguments in (["--help"], ["fit", "--help"], ["init", str(write_demo_data(folder, SMALL))]):
        run = partial(subprocess.run, [*PROGRAM, *arguments], check=True, capture_output=True)
        cpu_seconds(f"{' '.join(arguments)}, as a process", run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", choices=[*LARGE, "start-up"], default=[*LARGE, "start-up"])
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--cases", nargs="+", help="only these, such as fit and 'check again'")
    given, seconds = parser.parse_args(), dict[str, dict[str, float]]()
    torch.set_num_threads(1)  # more would spend CPU time waiting for one another
    for name in stitchwork.__all__:
        getattr(stitchwork, name)  # so that no case pays for the imports
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        for kind in given.kinds:
            if kind == "start-up":
                time_start_up(Path(scratch, kind))
                continue
            for size in given.sizes:
                rows = SMALL if size == "small" else LARGE[kind]
                seconds[f"{kind}, {rows:,}"] = {
                    name: cpu_seconds(f"{kind}, {rows:,}, {name}", run)
                    for name, run in cases(kind, Path(scratch, f"{kind}-{size}"), rows, given.cases).items()
                }
    print(pd.DataFrame(seconds).round(1).to_string(na_rep=""))


if __name__ == "__main__":
    main()
