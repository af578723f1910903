"""Test errors of the default settings against fastai's `fine_tune`, which gets at least as much CPU time."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from runs import Config, arguments, config, data_sets, run_all

import stitchwork

RIVAL = Path(__file__).parent / "rivals/fastai_fine_tune.py"


def hundred_houses(photos: Path, folder: Path) -> Config:
    """A stand-in for many small classes: which of 100 houses a crop is from, with 30 crops of each."""
    random, rows = np.random.default_rng(0), []
    for house, own in pd.read_csv(photos).query("house <= 100").groupby("house"):
        for number, name in enumerate(random.choice(own["image"], 30)):
            photo, share = Image.open(photos.parent / name).convert("RGB"), random.uniform(0.35, 0.6)
            corner = random.uniform(0, 1 - share, 2) * photo.size
            crop = photo.resize((96, 96), box=(*corner, *(corner + share * np.array(photo.size))))
            crop.save(folder / f"{house}-{number}.jpg", quality=90)
            rows.append({"image": f"{house}-{number}.jpg", "house": house})
    pd.DataFrame(rows).to_csv(folder / "crops.csv", index=False)
    return {"table": str(folder / "crops.csv"), "size": 96, "tasks": {"house": "Multiclass"}}


def table_for_rival(data: Config, run: Path) -> pd.DataFrame:
    """The run's own split, with whole paths."""
    split = pd.read_csv(run / "split.csv")
    if "folder" in data:
        paths = [Path(data["folder"], name) for name in split["image"]]
        return split.assign(image=paths, **{task: [path.parent.name for path in paths] for task in data["tasks"]})
    table = pd.read_csv(data["table"])
    return table.assign(image=[Path(data["table"]).parent / name for name in table["image"]], split=split["split"])


def both(own: Config, *shared: Config) -> Config:
    with tempfile.TemporaryDirectory() as cache:
        started = time.process_time()
        run = stitchwork.fit(own, *shared, {"data": {"cache_folder": cache, "workers": 0}})
        scores = stitchwork.test(run / "best.ckpt")
        cpu = time.process_time() - started
    tasks = [task for task in own["data"]["tasks"] if f"test/{task}/accuracy" in scores]
    table_for_rival(own["data"], run).to_csv(run / "rival.csv", index=False)
    size = stitchwork.Predictor(run / "best.ckpt").preprocessing.size
    options = ["--tasks", *tasks, "--size", *size, "--seconds", cpu, "--seed", own["seed_everything"]]
    command = [sys.executable, *map(str, [RIVAL, run / "rival.csv", *options])]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    theirs = json.loads(subprocess.check_output(command, env=os.environ | threads).splitlines()[-1])
    rows = [
        {
            "task": task,
            "rows": scores[f"test/{task}/count"],
            "our error": 1 - scores[f"test/{task}/accuracy"],
            "fastai's": theirs["errors"][task],
            "our CPU s": cpu,
            "fastai's CPU s": theirs["cpu"],
            "its epochs": theirs["epochs"],
        }
        for task in tasks
    ]
    print(*rows, sep="\n", file=sys.stderr, flush=True)
    return {"rows": rows}


if __name__ == "__main__":
    options = arguments(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        data = data_sets(options.data.absolute())
        sets = [data["bracol"], data["houses"] | {"size": [128, 192]}, data["symptoms"]]
        sets.append(hundred_houses(options.data / "houses/photos.csv", Path(scratch)))
        results = run_all(both, [config(own, seed) for seed in options.seeds for own in sets], options.jobs)
    frame = pd.DataFrame(row for result in results for row in result["rows"]).groupby("task", sort=False).mean()
    ours, theirs = frame.drop("house")[["our error", "fastai's"]].mean()
    print(frame.round(4).to_string())
    print(f"Without the stand-in: {ours:.4f} against {theirs:.4f}, {1 - ours / theirs:.0%} fewer errors")
