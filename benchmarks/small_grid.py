"""The small network's 3-fold grid on BRACOL's lesion crops, and its test scores before and after."""

import argparse
import time
from pathlib import Path

import pandas as pd

import stitchwork

CONFIGS = Path(__file__).parents[1] / "configs"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bracol_symptoms")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/small_grid"))
    options = parser.parse_args()
    changes = {
        "data": {"folder": options.data / "bracol_symptoms"},
        "trainer": {"default_root_dir": options.output},
        "wandb": {"mode": "disabled"},
        "report": False,
    }
    began = time.process_time()
    study = stitchwork.tune(CONFIGS / "small_cnn.yaml", changes, space=CONFIGS / "spaces/small_cnn.yaml")
    print(f"The search took {(time.process_time() - began) / 60:.1f} CPU minutes.")
    scores = {
        (name, seed): stitchwork.test(stitchwork.fit(config, changes, {"seed_everything": seed}) / "best.ckpt")
        for name, config in (("before", CONFIGS / "small_cnn.yaml"), ("after", study / "best.yaml"))
        for seed in options.seeds
    }
    frame = pd.DataFrame(scores).T[["test/label/accuracy", "test/label/f1"]]
    print(frame.round(3).to_string(), frame.groupby(level=0).mean().round(3).to_string(), sep="\n\n")
