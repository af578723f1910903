"""A table's numeric columns as the input, in place of photos."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

import numpy as np
import pandas as pd

from stitchwork.data.table import find_column, select_columns
from stitchwork.errors import abridge, require
from stitchwork.tasks.cells import DECIMAL_COMMAS, parse_numbers, reject

LARGEST = float(np.finfo(np.float32).max)
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none")  # unlike a class, a number cannot be called so
FLAGS = {
    spell(word): number for word, number in (("false", "0"), ("true", "1")) for spell in (str, str.title, str.upper)
}


@dataclass(frozen=True)
class Features:
    """Travels in the checkpoint. The network standardises the numbers itself, and takes a missing one as the mean."""

    columns: list[str]
    mean: list[float]
    scale: list[float]  # 1 over the standard deviation; 0 for a column that was constant in training

    @classmethod
    def of(cls, training: pd.DataFrame) -> Self:
        values = training.astype(np.float64)
        spread = values.std(ddof=0).where(values.max() > values.min())
        require(spread.notna().any(), "data.features: no column varies among the training rows.")
        return cls(list(values.columns), values.mean().fillna(0).tolist(), (1 / spread).fillna(0).tolist())

    def take(self, rows: Any) -> np.ndarray:
        """The network's input, from a DataFrame with these columns or an array in their order."""
        if not isinstance(rows, pd.DataFrame):
            shape = np.shape(rows)
            require(shape[1:] == (len(self.columns),), f"Give rows of {len(self.columns)} numbers, not shape {shape}.")
            rows = pd.DataFrame(np.asarray(rows), columns=self.columns)
        require(len(rows), "There are no rows to predict on.")
        table = select_columns(rows.rename(columns=str), self.columns, "data.features")
        numeric = all(kind.kind in "biuf" for kind in table.dtypes)
        if numeric and not (table.astype(float).abs() > LARGEST).any(axis=None):
            return table.to_numpy(np.float32, na_value=np.nan)
        text = table.astype("str").fillna("").set_axis([f"row {place}" for place in range(len(table))])
        return read_numbers(text, self.columns).to_numpy()


def feature_columns(table: pd.DataFrame, patterns: Sequence[str], reserved: Sequence[str]) -> list[str]:
    """The headings that names and patterns such as `pixel_*` mean. No label may slip in among them."""
    taken = {find_column(table, name) for name in reserved}
    columns: list[str] = []
    for pattern in patterns:
        if "*" in pattern and not find_column(table, pattern):
            free = [heading for heading in table.columns if heading and heading not in taken]
            found = [heading for heading in free if fnmatchcase(heading.lower(), pattern.lower().replace("[", "[[]"))]
            require(found, f"data.features: {pattern!r} matches none of {abridge(free, ', ')}.")
        else:
            found = list(select_columns(table, [pattern], "data.features").columns)
            require(found[0] not in taken, f"data.features: {pattern!r} holds labels, groups or splits. Remove it.")
        columns += found
    return list(dict.fromkeys(columns))


def row_hashes(numbers: pd.DataFrame, table_name: str) -> pd.Series:
    """What identifies each row of a whole table, as its bytes do a photo.

    With few columns, different things often have the same numbers. Such rows go by their table and their turn in it.
    """
    values = pd.util.hash_pandas_object(numbers.sort_index(axis=1, key=lambda names: names.str.lower()), index=False)
    turns = table_name + values.groupby(values.to_numpy()).cumcount().astype("str")
    told_apart = pd.DataFrame({"values": values, "turn": turns.where(values.duplicated(keep=False), "")})
    return pd.util.hash_pandas_object(told_apart, index=False).astype(np.int64)


def same_columns(numbers: pd.DataFrame, columns: Sequence[str], source: object) -> pd.DataFrame:
    """In the order and spelling of `columns`."""
    return select_columns(numbers, columns, str(source)).set_axis(columns, axis=1)


def read_numbers(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """float32, with NaN for an empty cell."""
    cells = select_columns(table, columns, "data.features")
    return pd.DataFrame({name: _numbers(cells.iloc[:, at]) for at, name in enumerate(columns)}, table.index)


def _numbers(column: pd.Series) -> np.ndarray:
    if not column.attrs.get(DECIMAL_COMMAS):
        with suppress(ValueError):  # plain numbers, at a tenth of the cost
            values = column.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
            if (np.abs(values) <= LARGEST).all():
                return values.astype(np.float32)
    column = column.mask(column.str.lower().isin(NO_NUMBER), "").replace(FLAGS)
    values = parse_numbers(column)
    reject(column, ~np.isfinite(values), lambda _: "is not a number. Correct it, or empty the cell.")
    reject(column, np.abs(values) > LARGEST, lambda _: "is too large. Change the column's unit.")
    return values.astype(np.float32)
