"""Tables and class folders, read into one form."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from stitchwork.data.features import feature_columns, read_numbers, row_hashes, same_columns
from stitchwork.data.photo_paths import ANY_SUFFIX, image_names, locate
from stitchwork.data.splits import SPLIT_NAMES, UNASSIGNED, split_index
from stitchwork.data.table import find_column, read_table, require_path, select_columns
from stitchwork.errors import StitchworkError, abridge, require, suggest
from stitchwork.images.folders import find_images
from stitchwork.tasks.cells import reject


@dataclass
class Rows:
    """Photos and their cells. All parts are in the same order, and indexed by where each row came from."""

    cells: pd.DataFrame
    images: pd.Series  # as the user wrote them
    paths: pd.Series
    splits: np.ndarray  # positions in SPLIT_NAMES, or UNASSIGNED
    folders: pd.Series | None = None  # where the file names in each row's cells start from
    numbers: pd.DataFrame | None = None  # `data.features`; `images` and `paths` then only name the rows
    hashes: pd.Series | None = None  # of `numbers`

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, chosen: np.ndarray) -> Self:
        return replace(self, **{name: part[chosen] for name, part in vars(self).items() if part is not None})

    def locate(self, column: str) -> pd.Series:
        """The files that a column or a pattern names."""
        if self.folders is None:
            raise StitchworkError("Labels in files need `data.table`, with a row for each photo.")
        names = image_names(self.cells, column)
        paths = names.copy()
        for folder in self.folders.unique():
            own = (self.folders == folder).to_numpy()
            paths[own] = locate(names[own], Path(folder)).array
        return paths

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(
            pd.concat([part.cells for part in parts]).fillna(""),
            pd.concat([part.images for part in parts]),
            pd.concat([part.paths for part in parts]),
            np.concatenate([part.splits for part in parts]),
            pd.concat([part.folders for part in parts]),
            None if parts[0].numbers is None else pd.concat([part.numbers for part in parts]),
            None if parts[0].hashes is None else pd.concat([part.hashes for part in parts]),
        )


def rows_from_table(path: Path, image: str, root: str | None) -> Rows:
    table = read_table(path)
    if root:
        require_path(Path(root), "data.root")
    images = image_names(table, image)
    paths = locate(images, folder := Path(root) if root else path.parent)
    if image.endswith(ANY_SUFFIX):  # name the file that was found
        images = images.str.removesuffix(ANY_SUFFIX) + paths.str.replace(r".*\.", ".", regex=True)
    folders = pd.Series(pd.Categorical.from_codes(np.zeros(len(table), np.int8), [str(folder)]), table.index)
    return Rows(table, images, paths, np.full(len(table), UNASSIGNED), folders)


def rows_of_numbers(path: Path, features: Sequence[str], reserved: Sequence[str] = ()) -> Rows:
    table = read_table(path)
    numbers = read_numbers(table, feature_columns(table, features, reserved))
    names = table.index.to_series()
    folders = pd.Series(str(path.parent), table.index, dtype="category")
    cells, splits = table.drop(columns=numbers.columns), np.full(len(table), UNASSIGNED)
    return Rows(cells, names, names, splits, folders, numbers, row_hashes(numbers, path.name))


def read_splits(cells: pd.DataFrame, split: str) -> np.ndarray:
    column = select_columns(cells, [split], "data.split").iloc[:, 0]
    splits = column.map({name: split_index(name) for name in column.unique()}).to_numpy()
    reject(column, splits == UNASSIGNED, lambda name: f"is not a split. {suggest(name, SPLIT_NAMES)}")
    empty = column.index[column == ""].tolist()
    require(not empty, f"{abridge(empty, ', ')}: column {split!r} is empty. Write train, val or test.")
    return splits


def rows_from_tables(tables: dict[str, str], read: Callable[[Path], Rows], columns: Iterable[str]) -> Rows:
    """One table per split. Each must have `columns`, so that a misspelt heading cannot pass as "not labelled"."""
    parts, columns = list[Rows](), list(dict.fromkeys(columns))
    for name, path in tables.items():
        require(split_index(name) != UNASSIGNED, f"data.table: {name!r} is not a split. {suggest(name, SPLIT_NAMES)}")
        rows = read(Path(path))
        rows.splits[:] = split_index(name)
        if SPLIT_NAMES[split_index(name)] == "test":  # which often comes without labels
            absent = [column for column in columns if not find_column(rows.cells, column)]
            rows.cells = rows.cells.assign(**dict.fromkeys(absent, ""))
        rows.cells = select_columns(rows.cells, columns, path).set_axis(columns, axis=1)
        if parts and rows.numbers is not None:
            rows.numbers = same_columns(rows.numbers, parts[0].numbers.columns, path)  # type: ignore[union-attr]
        parts.append(rows)
    return Rows.join(parts)


def rows_from_folder(folder: Path) -> Rows:
    """Every photo in and below a folder, with no cells."""
    require_path(folder, "folder")
    require(folder.is_dir(), f"{folder} is not a folder. For a table, use `data.table`.")
    files = find_images(folder)
    require(files, f"{folder} holds no photos.")
    garbled = [ascii(file) for file in files if file.encode(errors="replace").decode() != file]
    require(not garbled, f"In {folder}, these names are not valid UTF-8: {abridge(garbled, ', ')}. Rename them.")
    images = pd.Series(files, dtype="str")
    images.index = pd.Index(images)
    paths = f"{folder.absolute()}{os.sep}" + images
    return Rows(pd.DataFrame(index=images.index), images, paths, np.full(len(files), UNASSIGNED))


def rows_from_class_folders(folder: Path, columns: Iterable[str]) -> Rows:
    """`folder/<class>/...` or `folder/<split>/<class>/...`. The class fills each of `columns`."""
    rows = rows_from_folder(folder)
    steps = rows.images.str.split("/")
    top = steps.str[0].map(split_index).to_numpy()
    depth = int(SPLIT_NAMES.index("train") in top)
    if depth:
        outside = rows.images[top == UNASSIGNED].tolist()
        require(not outside, f"{folder} has train, val and test folders, but not for {abridge(outside, ', ')}.")
        rows.splits = top
    loose = rows.images[(steps.map(len) < depth + 2).to_numpy()].tolist()
    require(not loose, f"In {folder}, move these into a folder named after their class: {abridge(loose, ', ')}.")
    rows.cells = pd.DataFrame(dict.fromkeys(columns, steps.str[depth].astype("str")))
    return rows
