"""Text, spreadsheet and Parquet files as cells of text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from stitchwork.errors import StitchworkError, require
from stitchwork.images.folders import is_photo_name
from stitchwork.problems import notice
from stitchwork.tasks.cells import DECIMAL_COMMAS, GROUPED

MOST_BYTES, MOST_ROWS, MOST_COLUMNS, MOST_CELLS = 2 * 10**9, 20_000_000, 20_000, 200_000_000
MOST_SHEET_CELLS = 50_000_000  # a sheet is held whole, with its empty cells
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # given all that it knows, the detector takes Spanish for Czech or Chinese
MOST_CHAOS = 0.3  # the detector's measure of garbled text
SEPARATORS = "\t;,|"  # where two are in every line, the first wins: commas are then decimal ones
SAVE_AS_UTF8 = 'Save it as "CSV UTF-8" or as .xlsx.'
CHUNK = 10_000


def require_within_limits(path: Path, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    amounts = {
        "bytes": (size, MOST_BYTES),
        "rows": (rows, MOST_ROWS),
        "columns": (columns, MOST_COLUMNS),
        "cells": (rows * columns, MOST_CELLS),
    }
    for unit, (amount, most) in amounts.items():
        require(amount <= most, f"{path} is over the limit of {most:,} {unit}. Keep only the rows and columns in use.")


def read_text(path: Path) -> pd.DataFrame:
    """Every line of a CSV or TSV file. Where a line is shorter than others, its cells are NaN."""
    lines = io.TextIOWrapper(io.BytesIO(_as_utf8(path)), encoding="utf-8", newline="")
    separator = _separator(islice(lines, 200))
    lines.seek(0)
    grid = _grid(path, _records(path, lines, separator))
    grid.attrs[DECIMAL_COMMAS] = {",": None, ";": "likely"}.get(separator, "possible")
    return grid


def _as_utf8(path: Path) -> bytes:
    # No threshold, and our order rather than its ranking: valid UTF-8 is UTF-8, however odd its text.
    matches = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=np.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and match.chaos > MOST_CHAOS):
        raise StitchworkError(f"{path} is not a table in UTF-8, UTF-16 or Windows-1252 encoding. {SAVE_AS_UTF8}")
    if match.encoding == "cp1252" and (word := re.search(r"\w{0,20}[^\0-\x7f]+\w{0,20}", str(match))):
        notice(f"{path} was read in Windows-1252 encoding, giving {word[0]!r}. Is that wrong? {SAVE_AS_UTF8}")
    return str(match).encode()


def _separator(lines: Iterable[str]) -> str:
    # The sniffer sees only which separators each line has, since titles and decimal commas upset its counting.
    sample = "\n".join("".join(mark for mark in SEPARATORS if mark in line) for line in lines)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff(sample, SEPARATORS).delimiter
    except csv.Error:  # a single column
        return ","


def _records(path: Path, lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    count = 0
    try:
        for record in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
            yield record
    except csv.Error as error:
        raise StitchworkError(
            f'{path} row {count + 1} cannot be read ({error}). Look for a stray or unclosed " there.'
        ) from error


def _grid(path: Path, records: Iterator[list[str]]) -> pd.DataFrame:
    """Built in chunks, since Python's own strings take several times the memory."""
    chunks, rows, columns = [pd.DataFrame()], 0, 0
    while chunk := list(islice(records, CHUNK)):
        rows, columns = rows + len(chunk), max(columns, *map(len, chunk))
        require_within_limits(path, rows=rows, columns=columns)
        chunks.append(pd.DataFrame(dict(enumerate(zip_longest(*chunk))), index=range(len(chunk)), dtype="str"))
    return pd.concat(chunks, ignore_index=True).astype("str")


def read_sheet(path: Path) -> pd.DataFrame:
    """Every row of the first visible sheet that names photos, or else of the longest."""
    if zipfile.is_zipfile(path):
        _require_small_workbook(path)
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        wanted = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        names = [about.name for about in book.sheets_metadata if (about.typ, about.visible) == wanted]
        merges = path.suffix.lower() != ".ods"  # which the library cannot list
        sheets = [sheet for name in names if (sheet := book.get_sheet_by_name(name, load_merged_cells=merges)).height]
    if not sheets:
        return pd.DataFrame()
    sheet = next(filter(_names_photos, sheets), max(sheets, key=lambda sheet: sheet.height))
    if len(sheets) > 1:
        notice(f"{path} has {len(sheets)} sheets. Only {sheet.name!r} is read.")
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or []:  # each labels all of its rows
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    grid = _grid(path, ([_sheet_text(value) for value in row] for row in rows))
    typed = pd.Series(list({value for row in rows for value in row if isinstance(value, str)}), dtype="str")
    if typed.str.fullmatch(GROUPED["."]).any():  # 4.053 as text, not as a number, may be four thousand
        grid.attrs[DECIMAL_COMMAS] = "likely"
    return grid


def _names_photos(sheet: CalamineSheet) -> bool:
    top = sheet.to_python(nrows=50)
    return sum(any(is_photo_name(str(value)) for value in row) for row in top) > len(top) / 2


def _sheet_text(value: object) -> str:
    """As Excel shows it: to 15 digits, and whole numbers with no point."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _require_small_workbook(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        require_within_limits(path, size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', member.read(4096))
            if corner:
                columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(corner[1][::-1]))
                require(
                    columns * int(corner[2]) <= MOST_SHEET_CELLS,
                    f"{path} has a sheet that reaches {(corner[1] + corner[2]).decode()}, over the limit of "
                    f"{MOST_SHEET_CELLS:,} cells. Copy the table into a new workbook, or save it as CSV.",
                )


def read_parquet(path: Path) -> pd.DataFrame:
    """The columns that hold text, numbers, dates or lists of them, under their names."""
    with pq.ParquetFile(path) as file:
        about = file.metadata
        unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
        require_within_limits(path, unpacked, about.num_rows, about.num_columns)
        table = file.read([field.name for field in file.schema_arrow if _is_plain(field.type)])
    texts = pa.table([_parquet_text(column) for column in table.columns], names=table.column_names)
    return texts.to_pandas().astype("str")


def _is_plain(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return not pa.types.is_nested(kind.value_type)
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _parquet_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):  # a list of labels, written as Multilabel reads it
        joined = pc.binary_join(column.cast(pa.list_(pa.string())), ";")
        return pc.if_else(pc.equal(joined, ""), "none", joined).fill_null("")
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(pa.large_string()).fill_null("")
