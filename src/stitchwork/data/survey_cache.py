"""What is known of the photos below one folder, kept between runs. With no usable cache, nothing is known."""

import hashlib
import zipfile
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from stitchwork.errors import StitchworkError
from stitchwork.files import atomic_write, cache_folder
from stitchwork.images.likeness import THUMBNAIL_BYTES, find_copies

VERSION = 2
ENTRY = np.dtype([("name", np.uint64), ("stamp", np.int64), ("content", np.int64), ("extremes", np.float64, 2)])
"""Hashes of a file's path, of its size and times (0 if it is unusable) and of its bytes, and its extreme values."""


class SurveyCache:
    """Serves `entries`, one per file, and holds a lock until `stack` closes."""

    def __init__(self, folder: str, entries: np.ndarray, stack: ExitStack) -> None:
        self.file, self.entries = _file(folder.encode()), entries
        with suppress(OSError):
            stack.enter_context(FileLock(self.file.with_suffix(".lock")))
        self.stored = _load(self.file, "entries", np.zeros(0, ENTRY))
        self.places = pd.Index(self.stored["name"]).get_indexer(pd.Index(entries["name"]))
        self.unchanged = (self.places >= 0) & (entries["stamp"] != 0)
        self.unchanged[self.unchanged] = (
            self.stored["stamp"][self.places[self.unchanged]] == entries["stamp"][self.unchanged]
        )

    def recall(self) -> np.ndarray:
        """Fill in the entries of unchanged files, and return the positions of the others."""
        self.entries[self.unchanged] = self.stored[self.places[self.unchanged]]
        return np.flatnonzero(~self.unchanged)

    @cached_property
    def thumbnails(self) -> np.ndarray:
        """One per entry, then those of stored files that are not among the entries. Large, so read only on demand."""
        wanted = np.concatenate([np.where(self.unchanged, self.places, 0), np.flatnonzero(self._others())])
        stored = _load(self.file, "thumbnails", None) if len(self.stored) else None
        thumbnails = np.zeros((len(wanted), THUMBNAIL_BYTES), np.uint8) if stored is None else stored[wanted]
        thumbnails[np.flatnonzero(~self.unchanged)] = 0
        return thumbnails

    def _others(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.stored)), self.places)

    def save(self) -> None:
        _save(
            self.file, entries=np.concatenate([self.entries, self.stored[self._others()]]), thumbnails=self.thumbnails
        )

    def copies(self) -> np.ndarray:
        """A number per entry that copies and near-copies share."""
        file = _file(self.entries["content"].tobytes())
        copies = _load(file, "copies", None)
        if copies is None:
            _, firsts, distinct = np.unique(self.entries["content"], return_index=True, return_inverse=True)
            copies = find_copies(self.thumbnails, firsts)[distinct]
            _save(file, copies=copies)
        return copies


def _file(key: bytes) -> Path:
    return cache_folder() / f"survey-v{VERSION}" / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"


def _load(file: Path, name: str, default: Any) -> Any:
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), np.load(file) as arrays:
        return arrays[name]
    return default


def _save(file: Path, **arrays: Any) -> None:
    with suppress(StitchworkError), atomic_write(file) as opened:
        np.savez(opened, **arrays)
