"""`compare` on BRACOL, in full and with nine in ten of the training rows' severity labels removed."""

import argparse
import time
from pathlib import Path

import pandas as pd

import stitchwork

CONFIG = Path(__file__).parents[1] / "configs/bracol.yaml"
KEPT_SHARE = 0.1


def starved_table(table: Path, copy: Path) -> Path:
    """Each severity keeps its share. The validation and test rows keep all their labels."""
    leaves = pd.read_csv(table, dtype=str)
    training = leaves[leaves["split"] == "train"]
    kept = training.groupby("severity").sample(frac=KEPT_SHARE, random_state=0).index
    leaves.loc[training.index.difference(kept), "severity"] = ""
    copy.parent.mkdir(parents=True, exist_ok=True)
    leaves.to_csv(copy, index=False)
    return copy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bracol")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs/compare_bracol"))
    options = parser.parse_args()
    full = options.data / "bracol/leaves.csv"
    for table in (full, starved_table(full, options.output / "starved.csv")):
        changes = {
            "data": {"table": table, "root": full.parent, "size": [128, 256]},
            "trainer": {"default_root_dir": options.output, "max_epochs": 5, "check_val_every_n_epoch": 5},
            "wandb": {"mode": "disabled"},
        }
        began = time.process_time()
        stitchwork.compare(CONFIG, changes, seeds=options.seeds, depths=2)
        print(f"{table.name}: {(time.process_time() - began) / 60:.1f} CPU minutes\n")
