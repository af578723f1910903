"""Reading a column of text cells as names, numbers or yes/no."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TypeVar

import numpy as np
import pandas as pd

from stitchwork.errors import StitchworkError

Read = TypeVar("Read", pd.Series, np.ndarray)

YES = ("1", "yes", "y", "true", "t")
NO = ("0", "no", "n", "false", "f")
DECIMAL_COMMAS = "decimal commas"
"""In the `attrs` of a table and its columns: "likely" or "possible" where the file's form points to them."""

SHOWN = 5
MEND = "Correct it, empty the cell, or list it in `data.missing`."
AMBIGUOUS = "could have decimals or thousands. Store the column as numbers in an .xlsx file, or drop the separator."

SPACED = r"[+-]?\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?"  # 1 234,5
GROUPED = {mark: rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{other}]\d+)?" for mark, other in (",.", ".,")}
DECIMAL = {mark: rf"[+-]?\d*[{mark}]\d+(?:[eE][+-]?\d+)?" for mark in ",."}


def once_for_each_value(read: Callable[[pd.Series], Read]) -> Callable[[pd.Series], Read]:
    """Have `read` see only the first row of each value, since labels repeat and patterns are slow to match."""

    @wraps(read)
    def read_all(column: pd.Series) -> Read:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        found = read(column[~pd.Index(codes).duplicated()])
        return found.iloc[codes].set_axis(column.index) if isinstance(found, pd.Series) else found[codes]

    return read_all


@once_for_each_value
def as_names(column: pd.Series) -> pd.Series:
    """Class names are text. Only the `.0` that a spreadsheet adds to whole numbers is dropped.

    Accents are stored one way, and where commas do not part the cells, a number's decimal comma becomes a point.
    """
    if not column.str.isascii().all():
        column = column.str.normalize("NFC")
    if column.attrs.get(DECIMAL_COMMAS):
        column = column.str.replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
    return column.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def names_from_config(values: Iterable[object]) -> list[str]:
    return as_names(pd.Series([str(value) for value in values], dtype="str")).tolist()


def sorted_names(names: Iterable[str]) -> list[str]:
    """The distinct names: in numeric order if they are all numbers, else alphabetical."""
    distinct = sorted(set(names) - {""})
    return sorted(distinct, key=float) if are_numbers(distinct) else distinct


def are_numbers(names: list[str]) -> bool:
    return bool(np.isfinite(pd.to_numeric(pd.Series(names), errors="coerce")).all())


def as_numbers(column: pd.Series) -> np.ndarray:
    numbers = parse_numbers(column)
    reject(column, ~np.isfinite(numbers), lambda _: f"is not a number. {MEND}")
    return numbers


@once_for_each_value
def parse_numbers(column: pd.Series) -> np.ndarray:
    """NaN where a cell is no number. Takes decimal commas and grouped thousands, unless they are ambiguous."""
    text = column if column.str.isascii().all() else column.str.normalize("NFKC").str.replace("−", "-")
    text = text.mask(text.str.fullmatch(SPACED), text.str.replace("[ '’]", "", regex=True))
    grouped = {mark: text.str.fullmatch(pattern) for mark, pattern in GROUPED.items()}
    decimal = {mark: text.str.fullmatch(pattern) for mark, pattern in DECIMAL.items()}
    # In 1,234 and 1.234 the mark could be either. Other cells, such as 1,5 or 1.234.567, show which is meant.
    unclear = {mark: grouped[mark] & decimal[mark] for mark in ",."}
    clear = {
        mark: (decimal[mark] & ~unclear[mark]) | (grouped[other] & ~unclear[other]) for mark, other in (",.", ".,")
    }
    shown = "".join(mark for mark in ",." if clear[mark].any())
    expected = "," if column.attrs.get(DECIMAL_COMMAS) == "likely" else "."
    for mark, other in (",.", ".,"):
        # Any subset of the column must get the same numbers or a refusal, so one stray cell never changes the rest.
        thousands = shown == other == expected
        if not (thousands or shown == mark or (not shown and mark == expected)):
            reject(column, unclear[mark].to_numpy(), lambda _: AMBIGUOUS)
        text = text.mask(grouped[mark] & (~unclear[mark] | thousands), text.str.replace(mark, ""))
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)


@once_for_each_value
def as_flags(column: pd.Series) -> np.ndarray:
    spellings = dict.fromkeys(YES, 1.0) | dict.fromkeys(NO, 0.0)
    words = column.str.replace(r"^([01])[.,]0+$", r"\1", regex=True).str.lower()
    flags = words.map(spellings).to_numpy(dtype=np.float32, na_value=np.nan)
    reject(column, np.isnan(flags), lambda _: f"is not 0/1, yes/no or true/false. {MEND}")
    return flags


def reject(column: pd.Series, unusable: np.ndarray, explain: Callable[[str], str]) -> None:
    """Refuse the column if any filled cell is unusable, naming the first row of each such value."""
    bad = column[unusable & (column != "").to_numpy()].drop_duplicates()
    if len(bad):
        lines = [f"{at}, column {column.name!r}: {value[:80]!r} {explain(value)}" for at, value in bad[:SHOWN].items()]
        more = [f"and {len(bad) - SHOWN:,} more such values"] * (len(bad) > SHOWN)
        raise StitchworkError("\n".join(lines + more))
