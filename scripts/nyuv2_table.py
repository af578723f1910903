"""Write frames.csv for NYUv2, pairing each photo with the labels that have its frame number.

Usage: python scripts/nyuv2_table.py data/nyuv2
"""

import re
import sys
from pathlib import Path

import pandas as pd

LABEL_FOLDERS = {"mask": "labels13", "depth": "depth", "normals": "normals"}
SPLIT_FOLDERS = {"train": "train", "val": "test", "test": "test"}  # some copies call the 654 test frames `val`


def by_frame(folder: Path, name: str) -> pd.Series:
    """The files below a subfolder, by the last number in their names."""
    files = [file for file in sorted((folder / name).rglob("*")) if file.suffix in (".png", ".jpg", ".npy")]
    paths = pd.Series(
        [file.relative_to(folder).as_posix() for file in files],
        [int(re.findall(r"\d+", f"0 {file.stem}")[-1]) for file in files],
        dtype="str",
    )
    if paths.index.has_duplicates:
        sys.exit(
            f"These have the same frame number: {', '.join(paths[paths.index.duplicated(keep=False)].sort_index()[:2])}"
        )
    return paths


def main(folder: Path) -> None:
    splits = [pd.DataFrame({"image": by_frame(folder, name), "split": own}) for name, own in SPLIT_FOLDERS.items()]
    table = pd.concat(splits)
    for column, name in LABEL_FOLDERS.items():
        table[column] = by_frame(folder, name).reindex(table.index).to_numpy()
    table.to_csv(folder / "frames.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
