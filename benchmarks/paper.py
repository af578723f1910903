"""The two BRACOL configs on the authors' test split. Each run is a whole process with an empty cache."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from processes import PROGRAM, time_python
from runs import arguments

import stitchwork

CONFIGS = Path(__file__).absolute().parents[1] / "configs"
SHOWN = [f"{split}/{task}/accuracy" for split in ("val", "test") for task in ("stress", "severity")]

if __name__ == "__main__":
    options, rows = arguments(__doc__), {}
    for name in ("bracol_fast", "bracol_best"):
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as root:
                changes = [f"--data.table={options.data.absolute() / 'bracol/leaves.csv'}", f"--seed_everything={seed}"]
                timing = time_python(
                    *PROGRAM, "fit", f"--config={CONFIGS / name}.yaml", *changes, f"--trainer.default_root_dir={root}"
                )
                stitchwork.test(Path(root, "latest/best.ckpt"))
                scores = json.loads(Path(root, "latest/metrics.json").read_text())
            rows[name, seed] = {"seconds": timing.seconds} | {key: scores[key] for key in SHOWN}
    frame = pd.DataFrame(rows).T
    print(frame.round(4).to_string(), frame.groupby(level=0).agg(["mean", "std"]).round(4).to_string(), sep="\n\n")
