"""Time and memory from the command to the first optimiser step, for large tables.

Usage: python benchmarks/large_table.py FOLDER [ROWS ...]
Writes that many distinct tiny photos into FOLDER (about 4 GB of disk for a million). Linux only.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import lightning as L
import numpy as np
import pandas as pd
from PIL import Image


class FirstStep(L.Callback):
    """Prints this process's peak memory and its loader processes' own memory, and ends the program."""

    def on_train_batch_end(self, *_: object) -> None:
        workers = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        private = max(megabytes(f"/proc/{worker}/smaps_rollup", "Private_Dirty") for worker in workers)
        print(
            json.dumps({"peak_mb": megabytes("/proc/self/status", "VmHWM"), "worker_private_mb": private}), flush=True
        )
        os.killpg(0, 9)


def megabytes(file: str, field: str) -> int:
    return next(int(line.split()[1]) for line in Path(file).read_text().splitlines() if line.startswith(field)) // 1024


def write_table(folder: Path, rows: int) -> Path:
    random = np.random.default_rng(0)
    names = [f"photos/{row // 1000}/{row}.bmp" for row in range(rows)]
    for row, name in enumerate(names):
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.random.default_rng(row).integers(256, size=(16, 16, 3), dtype=np.uint8)).save(
                folder / name
            )
    labels = {
        "kind": random.integers(100, size=rows),
        "grade": random.integers(5, size=rows),
        "weight": random.random(rows),
    }
    pd.DataFrame({"image": names, "site": np.arange(rows) // 4, **labels}).to_csv(folder / f"{rows}.csv", index=False)
    return folder / f"{rows}.csv"


def first_step(table: Path) -> dict[str, float]:
    tasks = {"kind": "Multiclass", "grade": "Ordinal", "weight": "Regression"}
    config = {
        "data": {
            "table": str(table),
            "tasks": tasks,
            "group": "site",
            "oversample": ["kind"],
            "size": 32,
            "workers": 2,
        },
        "model": {"class_path": "SharedTrunk", "init_args": {"backbone": "test_resnet", "pretrained": False}},
        "trainer": {"default_root_dir": str(table.with_suffix("")), "callbacks": ["benchmarks.large_table.FirstStep"]},
        "wandb": {"mode": "disabled"},
    }
    started = time.perf_counter()
    command = [sys.executable, "-m", "src", "fit", f"--config={json.dumps(config)}"]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, start_new_session=True).stdout
    return {"seconds": round(time.perf_counter() - started, 1), **json.loads(said.splitlines()[-1])}


if __name__ == "__main__":
    for count in map(int, sys.argv[2:] or (1000, 100_000, 1_000_000)):
        file = write_table(Path(sys.argv[1]), count)
        print(f"{count:>9,} rows, first time: {first_step(file)}; once checked: {first_step(file)}", flush=True)
