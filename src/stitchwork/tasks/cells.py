"""Reading a column of text cells as names, numbers or yes/no."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from stitchwork.errors import StitchworkError, abridge

YES = ("1", "yes", "y", "true", "t")
NO = ("0", "no", "n", "false", "f")


def as_names(column: pd.Series) -> pd.Series:
    """Class names are text. Only the `.0` that a spreadsheet adds to whole numbers is dropped."""
    return column.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)


def names_from_config(values: Iterable[object]) -> list[str]:
    return as_names(pd.Series([str(value) for value in values], dtype="str")).tolist()


def sorted_names(names: Iterable[str]) -> list[str]:
    """The distinct names: in numeric order if they are all numbers, else alphabetical."""
    distinct = sorted(set(names) - {""})
    return sorted(distinct, key=float) if are_numbers(distinct) else distinct


def are_numbers(names: list[str]) -> bool:
    return bool(np.isfinite(pd.to_numeric(pd.Series(names), errors="coerce")).all())


def as_numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    reject(column, ~np.isfinite(numbers), lambda _: "is not a number. Correct it, or empty the cell.")
    return numbers


def as_flags(column: pd.Series) -> np.ndarray:
    spellings = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
    flags = as_names(column).str.casefold().map(spellings).to_numpy(dtype=np.float32, na_value=np.nan)
    reject(column, np.isnan(flags), lambda _: "is not 0/1, yes/no or true/false. Correct it, or empty the cell.")
    return flags


def reject(column: pd.Series, unusable: np.ndarray, explain: Callable[[str], str]) -> None:
    """Refuse the column if any filled cell is unusable, naming the first row of each such value."""
    bad = column[unusable & (column != "").to_numpy()].drop_duplicates()
    if len(bad):
        lines = [f"{place}, column {column.name!r}: {value!r} {explain(value)}" for place, value in bad[:50].items()]
        raise StitchworkError(abridge(lines, "\n"))
