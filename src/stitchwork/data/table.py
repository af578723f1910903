"""Reading a table as text, and finding its columns."""

import csv
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from stitchwork.errors import StitchworkError, require, suggest


def read_table(path: Path) -> pd.DataFrame:
    """Every cell as stripped text, indexed by its place for messages, such as `leaves.csv row 12`."""
    require_path(path, "table")
    try:
        with path.open(encoding="utf-8-sig") as file:
            separator = _separator(file.readline())
        cells = pd.read_csv(path, sep=separator, header=None, dtype="str", na_filter=False, skip_blank_lines=False)
    except (OSError, ValueError) as error:
        raise StitchworkError(f"{path} cannot be read as a table ({str(error).strip()}). Save it as CSV.") from error
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index = f"{path.name} row " + (cells.index + 1).astype("str")
    cells = cells[(cells != "").any(axis=1)]
    require(len(cells) > 1, f"{path} has no rows below its header.")
    return cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis=1)


def _separator(header: str) -> str:
    try:
        return csv.Sniffer().sniff(header, delimiters=",;\t|").delimiter
    except csv.Error:  # a single column
        return ","


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The heading that `name` means: itself, or else the one that differs only in case."""
    matches = [c for c in table.columns if c == name] or [c for c in table.columns if c.casefold() == name.casefold()]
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
