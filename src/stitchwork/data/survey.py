"""Decoding every photo once before training, and remembering the result."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from stitchwork.errors import StitchworkError, abridge
from stitchwork.files import atomic_write, cache_folder
from stitchwork.images.read import read_image

VERSION = 1
CHUNK = 64
ENTRY = np.dtype([("stamp", np.int64), ("content", np.int64)])


def survey_photos(paths: pd.Series) -> np.ndarray:
    """A hash of each photo's bytes. Refuses, by row, all photos that are missing or do not decode.

    A file is decoded again only when its size or time changes. Processes that share a cache folder wait for the
    first one's result.
    """
    codes, files = pd.factorize(paths)
    key = hashlib.sha256(pd.util.hash_array(files.to_numpy(), categorize=False).tobytes()).hexdigest()[:32]
    store = cache_folder() / f"survey-v{VERSION}" / f"{key}.npy"
    stamps = np.fromiter(map(_stamp, files), np.int64, len(files))
    with ExitStack() as stack:
        entries = np.zeros(len(files), ENTRY)
        with suppress(OSError, ValueError, EOFError):  # with no usable cache, every photo is decoded
            stack.enter_context(FileLock(store.with_suffix(".lock")))
            entries = np.load(store)
        stale = np.flatnonzero((entries["stamp"] != stamps) | (stamps == 0))
        problems = _decode(files, stale, entries["content"])
        if len(stale):
            stamps[list(problems)] = 0
            entries["stamp"] = stamps
            with suppress(StitchworkError), atomic_write(store) as file:
                np.save(file, entries)
    if problems:
        rows = np.flatnonzero(np.isin(codes, list(problems)))
        raise StitchworkError(
            f"{len(rows)} of {len(paths)} photos cannot be used:\n  "
            + abridge([f"{paths.index[row]}: {problems[codes[row]]}" for row in rows])
            + "\nReplace them or remove their rows. Paths start from the table's folder, or from `data.root`."
        )
    return entries["content"][codes]


def _stamp(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path per row would double the time for large tables
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _decode(files: pd.Index, chosen: np.ndarray, contents: np.ndarray) -> dict[int, str]:
    """Fills in `contents` at the chosen places, and returns what is wrong at the others."""
    problems = {}

    def decode_chunk(start: int) -> None:
        for index in chosen[start : start + CHUNK].tolist():
            try:
                read_image(files[index], at_least=1)
                digest = hashlib.blake2b(Path(files[index]).read_bytes(), digest_size=8).digest()
                contents[index] = int.from_bytes(digest, signed=True)
            except StitchworkError as error:
                problems[index] = str(error)

    console, starts = Console(stderr=True), range(0, len(chosen), CHUNK)
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        done = pool.map(decode_chunk, starts)
        list(
            track(
                done, "Checking photos", len(starts), console=console, transient=True, disable=not console.is_terminal
            )
        )
    finally:
        pool.shutdown(cancel_futures=True)
    return problems
