"""What the accuracy benchmarks share: their data sets, and running many trainings side by side."""

import argparse
import contextlib
import io
import json
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import stitchwork

Config = dict[str, Any]

DENSENET = "densenet121.tv_in1k"


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds bracol, bracol_symptoms and houses")
    parser.add_argument("--jobs", type=int, default=1, help="trainings at a time")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    return parser.parse_args()


def data_sets(folder: Path) -> dict[str, Config]:
    leaves = {"stress": "Multiclass", "severity": "Ordinal"}
    houses = {"room": "Multiclass", "price": "Regression"}
    return {
        "bracol": {"table": str(folder / "bracol/leaves.csv"), "size": [160, 320], "tasks": leaves},
        "symptoms": {"folder": str(folder / "bracol_symptoms"), "size": 128, "tasks": {"symptom": "Multiclass"}},
        "houses": {"table": str(folder / "houses/photos.csv"), "group": "house", "tasks": houses},
    }


def model_settings(model: str = "SharedTrunk", **settings: Any) -> Config:
    return {"model": {"class_path": model, "init_args": settings}}


def config(data: Config, seed: int, model: str = "SharedTrunk", **settings: Any) -> Config:
    return {"seed_everything": seed, "data": data} | model_settings(model, **settings)


def validation_scores(*configs: Config) -> dict[str, float]:
    """A run that diverges scores nothing."""
    try:
        folder = stitchwork.fit(*configs)
    except stitchwork.StitchworkError as error:
        if "not finite" not in str(error):
            raise
        return {}
    return json.loads((folder / "metrics.json").read_text())


def _quietly(job: tuple[Callable[..., Config], Config, bool]) -> Config:
    function, own, crowded = job
    warnings.simplefilter("ignore")
    if crowded:
        torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(io.StringIO()):
        shared = {"trainer": {"default_root_dir": root, "devices": 1}, "wandb": {"mode": "disabled"}, "report": False}
        started = time.perf_counter()
        result = function(own, shared, {"data": {"workers": 0}} if crowded else {})
        return {**result, "seconds": time.perf_counter() - started}


def run_all(function: Callable[..., Config], configs: Iterable[Config], jobs: int) -> list[Config]:
    """`function(*stacked_configs)` for each config, in order."""
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(_quietly, [(function, own, jobs > 1) for own in configs]))
