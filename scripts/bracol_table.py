"""Write leaves.csv beside the BRACOL authors' dataset.csv, with named classes and the split of their paper.

Usage: python scripts/bracol_table.py data/bracol
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

STRESSES = ["healthy", "miner", "rust", "phoma", "cercospora"]
AUTHORS_SEED = 150


def main(folder: Path) -> None:
    table = pd.read_csv(folder / "dataset.csv")
    table.insert(0, "image", "leaf/" + table.pop("id").astype(str) + ".jpg")
    table.insert(1, "stress", table.pop("predominant_stress").map(dict(enumerate(STRESSES))))
    place = np.random.RandomState(AUTHORS_SEED).permutation(len(table)).argsort()
    table["split"] = np.select([place < 0.7 * len(table), place < 0.85 * len(table)], ["train", "val"], "test")
    table.to_csv(folder / "leaves.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
