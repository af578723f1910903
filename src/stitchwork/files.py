"""Writing files so that a crash or a full disk leaves the previous version whole."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
import platformdirs

from stitchwork.errors import StitchworkError

# A spreadsheet runs a cell that starts with one of these, unless the cell is a plain number.
FORMULA = r"^(?![+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?=[=+\-@\t\r])"


@contextmanager
def atomic_write(path: Path, kept_partial: Path | None = None) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` only once all of it is on disk.

    If it fails, what was written is removed, unless `kept_partial` names the file to write it in.
    """
    partial = kept_partial or path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            if not kept_partial:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise StitchworkError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another place, then run this again."
        ) from error


def remove_partial_files(folder: Path) -> None:
    """Clear what killed processes left of their `atomic_write`s. Only for a folder that nobody else is writing."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def csv_bytes(frame: pd.DataFrame, header: bool = True) -> bytes:
    """Comma-separated UTF-8, with an apostrophe before any text that a spreadsheet would run as a formula."""
    frame = frame.apply(lambda cells: cells if cells.dtype.kind in "biuf" else cells.replace(FORMULA, "'", regex=True))
    frame.columns = frame.columns.str.replace(FORMULA, "'", regex=True)
    return frame.to_csv(index=False, header=header, lineterminator="\n").encode()


def cache_folder() -> Path:
    return platformdirs.user_cache_path("stitchwork")


def file_stamp(path: str) -> int:
    """A number that changes when the file does, and 0 if there is none."""
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path per row would double the time for large tables
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def plain_file_name(text: str) -> str:
    """Without the characters that some system forbids in a name, or that would lead to another folder."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", text)
