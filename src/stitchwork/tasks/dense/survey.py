"""Reading every label once before training, and remembering the result."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from stitchwork.errors import StitchworkError
from stitchwork.files import cache_folder, file_stamp, write_text
from stitchwork.images.read import photo_frame

VERSION = 3
THREADS = 8

_known: dict[tuple[str, str], list[Any]] = {}  # by kind and path: the file's stamp and its description


def describe_files(kind: str, paths: Sequence[str], describe: Callable[[str], Any]) -> list[Any]:
    """For each path, the JSON data that `describe` gives or the error that it raises. Unchanged files are not read."""
    stamps = {path: file_stamp(path) for path in paths}

    def stale() -> list[str]:
        return [path for path, stamp in stamps.items() if not stamp or _known.get((kind, path), [0])[0] != stamp]

    def attempt(path: str) -> None:
        try:
            _known[kind, path] = [stamps[path], describe(path)]
        except StitchworkError as error:
            _known[kind, path] = [0, error]

    if stale():
        folder = os.path.commonprefix(list(stamps)).rpartition("/")[0]  # noqa: RUF071 - cut at a slash just after
        file = cache_folder() / f"labels-v{VERSION}" / f"{hashlib.sha256(f'{kind} {folder}'.encode()).hexdigest()}.json"
        stored: dict[str, list[Any]] = {}
        with suppress(OSError, ValueError):
            stored = json.loads(file.read_bytes())
        _known.update({(kind, path): stored[path] for path in stale() if path in stored})
        if unread := stale():
            pool = ThreadPoolExecutor(THREADS)
            try:
                list(pool.map(attempt, unread))
            finally:
                pool.shutdown(cancel_futures=True)
            with suppress(StitchworkError):
                write_text(file, json.dumps(stored | {p: _known[kind, p] for p in stamps if _known[kind, p][0]}))
    return [_known[kind, path][1] for path in paths]


def photo_frames(cells: pd.DataFrame) -> list[Any]:
    """Each photo's upright size and orientation, or None if it cannot be read, which is reported elsewhere."""
    found = describe_files("frame", cells["photo"].tolist(), photo_frame)
    return [None if isinstance(frame, Exception) else frame for frame in found]


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def file_digest(path: str) -> int:
    return digest(Path(path).read_bytes())
