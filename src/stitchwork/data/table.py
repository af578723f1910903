"""Reading a table as text, and finding its header and columns."""

import unicodedata
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException
from python_calamine import CalamineError

from stitchwork.data.table_formats import read_parquet, read_sheet, read_text, require_within_limits
from stitchwork.errors import StitchworkError, abridge, require, suggest
from stitchwork.images.folders import is_photo_name
from stitchwork.tasks.cells import are_numbers

SHEETS, PARQUET = (".xlsx", ".xlsm", ".xls", ".ods"), (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", *SHEETS, *PARQUET)
PADDING = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"
TOP_ROWS = 200


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as stripped text, indexed by its place for messages, such as `leaves.csv row 12`."""
    require_path(path, "table")
    require(not path.is_dir(), f"{path} is a folder, not a table. For class folders, use `data.folder`.")
    require_within_limits(path, size=path.stat().st_size)
    suffix = path.suffix.lower()
    try:
        grid = (read_parquet if suffix in PARQUET else read_sheet if suffix in SHEETS else read_text)(path)
    except (OSError, ArrowException, CalamineError, zipfile.BadZipFile) as error:
        raise StitchworkError(f"{path} cannot be read as a table ({str(error).strip()}). Save it as CSV.") from error
    about, widths = grid.attrs, grid.notna().sum(axis=1).to_numpy()
    grid = grid.fillna("").apply(lambda column: column.str.strip(PADDING))
    grid.index = f"{path.name} row " + (grid.index + 1).astype("str")
    filled = (grid != "").any(axis=1).to_numpy()
    require(filled.any(), f"{path} is empty.")
    if suffix not in PARQUET and _starts_with_full_title(grid, filled):
        filled = filled & (np.arange(len(filled)) > filled.argmax())
    table = grid[filled] if suffix in PARQUET else _below_header(grid[filled], widths[filled], path)
    table.columns = table.columns.str.strip(PADDING)
    table.attrs = about
    return table


def _starts_with_full_title(grid: pd.DataFrame, filled: np.ndarray) -> bool:
    """Over a narrow table, a title is as full as the header. It shows by a gap, then a row of names, then photos."""
    top = np.flatnonzero(filled)[:3]
    if len(top) < 3 or top[1] == top[0] + 1:
        return False
    title, header, first = (grid.iloc[row] for row in top)
    names = header[header != ""].tolist()
    heads_all = len(names) >= max((title != "").sum(), (first != "").sum())
    return heads_all and not any(map(is_photo_name, names)) and any(map(is_photo_name, first))


def _below_header(grid: pd.DataFrame, widths: np.ndarray, path: Path) -> pd.DataFrame:
    at = _header_position((grid.iloc[:TOP_ROWS] != "").to_numpy())
    header, table = grid.iloc[at], grid.iloc[at + 1 :]
    require(
        not _looks_like_data(header, table.iloc[:TOP_ROWS]),
        f"{path} has no header: {header.name} holds data ({abridge(header.tolist(), ', ')[:200]}). "
        "Add a first row that names every column.",
    )
    require(len(table), f"{path} has no rows below its header.")
    _require_even_rows(table, widths[at + 1 :], widths[at], path)
    return table.set_axis(header.tolist(), axis=1).loc[:, (header != "").to_numpy()]


def _header_position(filled: np.ndarray) -> int:
    """The first row that is about as full as the table's fuller rows. Titles above it fill only a cell or two."""
    filled = filled[:, filled.any(axis=0)]
    counts = filled.sum(axis=1)
    usual = np.quantile(counts, 0.75, method="higher")
    # pandas and R leave their first column, the row numbers, without a name.
    counts = counts + ((counts > 1) & ~filled[:, 0])
    return int(np.argmax((counts > usual * 2 / 3) & (counts >= min(2, np.sort(counts)[-2:][0]))))


def _looks_like_data(header: pd.Series, below: pd.DataFrame) -> bool:
    names = header[header != ""]
    numbers = [are_numbers([name]) for name in names]
    recurring = [name in below[column].tolist() for column, name in names.items()]
    unexplained = names[~np.logical_or(numbers, recurring)]
    id_beside_labels = any(recurring) and len(unexplained) == 1 and unexplained.str.contains(r"\d\d").all()
    return any(map(is_photo_name, names)) or bool(any(numbers) and unexplained.empty) or bool(id_beside_labels)


def _require_even_rows(table: pd.DataFrame, widths: np.ndarray, header_width: int, path: Path) -> None:
    """A cell too many or too few shifts the rest into other columns. A separator at the end of every row does not."""
    uneven = widths != header_width
    if not uneven.any() or (np.ptp(widths) == 0 and (table.iloc[:, header_width:] == "").all(axis=None)):
        return
    lines = [f"{place} has {width}" for place, width in zip(table.index[uneven], widths[uneven], strict=True)]
    raise StitchworkError(
        f"{path} has ragged rows. Its header has {header_width} cells, but {abridge(lines, ', ')}. "
        "Give every row the same number of separators, and put quotes around cells that hold one."
    )


def plain_heading(name: str) -> str:
    """Without the differences that nobody means: case, spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The heading that `name` means: itself, or else the one that differs only in case or spacing."""
    matches = [c for c in table.columns if c == name]
    matches = matches or [c for c in table.columns if plain_heading(c) == plain_heading(name)]
    require(len(matches) < 2, f"The table has {len(matches)} columns called {name!r}. Rename all but one.")
    return matches[0] if matches else None


def select_columns(table: pd.DataFrame, names: Iterable[str], setting: str) -> pd.DataFrame:
    headings = []
    for name in names:
        heading = find_column(table, name)
        if heading is None:
            raise StitchworkError(f"{setting}: the table has no column {name!r}. {suggest(name, table.columns)}")
        headings.append(heading)
    return table[headings]


def require_path(path: Path, setting: str) -> None:
    """Refuse a path that does not exist, offering the nearest name at the first step that goes wrong."""
    if path.exists():
        return
    missing = next(step for step in (path, *path.parents) if step.parent.exists())
    siblings = [p.name for p in missing.parent.iterdir()] if missing.parent.is_dir() else []
    raise StitchworkError(f"{setting}: {path} does not exist. {suggest(missing.name, siblings) if siblings else ''}")
