"""Decoding every photo once before training, and remembering the result."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track

from stitchwork.data.loading import usable_cores
from stitchwork.data.survey_cache import ENTRY, SurveyCache
from stitchwork.errors import StitchworkError, abridge, require
from stitchwork.files import file_stamp
from stitchwork.images.deep import ValueRange, range_holding
from stitchwork.images.likeness import SIDE, thumbnail
from stitchwork.images.read import open_image, read_with_extremes

CHUNK = 32
LARGE_PIXELS = 30_000_000  # such photos are decoded one at a time


@dataclass
class Survey:
    """What each row's file holds."""

    contents: np.ndarray  # a hash of its bytes
    copies: np.ndarray  # a number that it shares with copies and near-copies
    extremes: np.ndarray  # (rows, 2): its lowest and highest value if it has more than 8 bits, else NaN
    faults: pd.Series  # why it cannot be used, or empty text; indexed as the rows are

    @property
    def usable(self) -> np.ndarray:
        return (self.faults == "").to_numpy()

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.contents[chosen], self.copies[chosen], self.extremes[chosen], self.faults[chosen])

    def fault_lines(self) -> list[str]:
        return [f"{place}: {fault}" for place, fault in self.faults[~self.usable].items()]

    def require_usable(self, remedy: str = "Replace them or remove their rows.") -> None:
        lines = self.fault_lines()
        require(
            not lines,
            f"{len(lines)} of {len(self.faults)} photos cannot be used:\n  {abridge(lines)}\n"
            f"{remedy} Paths start from the table's folder, or from `data.root`.",
        )

    def value_range(self) -> ValueRange | None:
        deep = self.extremes[~np.isnan(self.extremes[:, 0])]
        return range_holding(float(deep.min()), float(deep.max())) if len(deep) else None


def examine_photos(paths: pd.Series, near_copies: bool = False) -> Survey:
    """A file is decoded again only when it changes. Processes that share a cache wait for the first one's result."""
    codes, files = pd.factorize(paths)
    entries = np.zeros(len(files), ENTRY)
    for part in (slice(start, start + 50_000) for start in range(0, len(files), 50_000)):  # to bound the memory
        entries["name"][part] = pd.util.hash_array(files[part].to_numpy(), categorize=False)
    entries["stamp"] = np.fromiter(map(file_stamp, files), np.int64, len(files))
    entries["content"] = entries["name"].view(np.int64)  # so that unusable files are not copies of one another
    entries["extremes"] = np.nan
    with ExitStack() as stack:
        cache = SurveyCache(_common_folder(files), entries, stack)
        stale = cache.recall()
        faults = _decode(files, stale, entries, cache)
        entries["stamp"][list(faults)] = 0
        if len(faults) < len(stale):
            cache.save()
        copies = cache.copies() if near_copies else entries["content"]
    reasons = pd.Series(faults, dtype="str").reindex(codes, fill_value="").set_axis(paths.index)
    return Survey(entries["content"][codes], copies[codes], entries["extremes"][codes], reasons)


def _common_folder(files: pd.Index) -> str:
    named = files[files != ""]
    first, last = (str(path).split("/")[:-1] for path in (named.min(), named.max()))
    return "/".join(step for step, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False)))


def _decode(files: pd.Index, chosen: np.ndarray, entries: np.ndarray, cache: SurveyCache) -> dict[int, str]:
    """Fills in `entries` and the cache's thumbnails at the chosen places, and returns what is wrong at the others."""
    faults, one_at_a_time = {}, threading.Lock()
    thumbnails = cache.thumbnails if entries["stamp"][chosen].any() else np.empty(0)  # missing files need none

    def decode(index: int, path: str) -> None:
        require(path, "no image is named.")
        with (
            open_image(path) as unread,
            one_at_a_time if unread.width * unread.height > LARGE_PIXELS else nullcontext(),
        ):
            image, extremes = read_with_extremes(path, at_least=4 * SIDE)
            thumbnails[index] = thumbnail(image)
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            entries["content"][index] = int.from_bytes(digest[:8], signed=True)
            entries["extremes"][index] = extremes or np.nan

    def decode_chunk(start: int) -> None:
        for index in chosen[start : start + CHUNK].tolist():
            try:
                decode(index, files[index])
            except StitchworkError as error:
                faults[index] = str(error)

    console, starts = Console(stderr=True), range(0, len(chosen), CHUNK)
    pool = ThreadPoolExecutor(min(16, usable_cores()))
    try:
        done = pool.map(decode_chunk, starts)
        hidden = not console.is_terminal
        list(track(done, "Checking photos", len(starts), console=console, transient=True, disable=hidden))
    finally:
        pool.shutdown(cancel_futures=True)
    return faults
