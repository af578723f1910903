"""Training speed on one rank and on two, each rank with one CPU thread.

Usage: python benchmarks/two_ranks.py TABLE  (BRACOL's leaves.csv)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from stitchwork.reports.history import read_history


def images_per_second(table: str, ranks: int, unfreeze: float) -> float:
    with tempfile.TemporaryDirectory() as root:
        trainer = {
            "devices": ranks,
            "accelerator": "cpu",
            "max_steps": 12,
            "log_every_n_steps": 1,
            "limit_val_batches": 0,
        }
        overrides = {
            "data": {"table": table, "batch_size": 16 * ranks, "workers": 0},
            "model": {"init_args": {"unfreeze": unfreeze}},
            "trainer": {**trainer, "default_root_dir": root},
            "wandb": {"mode": "disabled"},
        }
        command = [
            sys.executable,
            "-m",
            "src",
            "fit",
            "--config=configs/bracol.yaml",
            f"--config={json.dumps(overrides)}",
        ]
        subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True, stdout=subprocess.DEVNULL)
        speeds = [row["speed/images_per_second"] for row in read_history(Path(root) / "latest") if "train/loss" in row]
    return statistics.median(speeds[2:])


if __name__ == "__main__":
    for share in (0.2, 1.0):
        one, two = (images_per_second(sys.argv[1], ranks, share) for ranks in (1, 2))
        print(f"unfreeze {share}: {one:.1f} and {two:.1f} images/s, an efficiency of {two / one / 2:.0%}")
