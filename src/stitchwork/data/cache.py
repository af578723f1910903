"""Files of equal-sized records that workers, ranks and runs share, under one budget."""

import hashlib
import json
import os
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from stitchwork.errors import require
from stitchwork.files import cache_folder

VERSION = 1
SUFFIX = ".records"
SEAL_BYTES = 8
DEFAULT_GIGABYTES = 20.0


@dataclass(frozen=True)
class Records:
    """Numbered records of `size` bytes. One that is unwritten, half written, evicted or damaged is simply missing.

    Read and written rather than mapped: on a full disk a mapping kills the process, and its pages count as memory.
    """

    path: Path | None
    size: int

    def read(self, slot: int, into: np.ndarray) -> bool:
        with suppress(OSError):
            if self.path:
                with self.path.open("rb", buffering=0) as file:
                    file.seek(slot * (self.size + SEAL_BYTES))
                    stored = file.read(SEAL_BYTES)
                    return any(stored) and file.readinto(into.data) == self.size and stored == _seal(slot, into)
        return False

    def write(self, slot: int, record: np.ndarray) -> None:
        with suppress(OSError):
            if self.path:
                with self.path.open("r+b", buffering=0) as file:
                    file.seek(slot * (self.size + SEAL_BYTES))
                    file.write(b"".join([_seal(slot, record), record.data]))


def _seal(slot: int, record: np.ndarray) -> bytes:
    return (1 << 32 | zlib.crc32(record.data, slot)).to_bytes(SEAL_BYTES)


class Cache:
    """A folder of `Records`. A file counts in full from its creation, so runs side by side keep to the budget too."""

    def __init__(self, folder: str | None, gigabytes: float | None) -> None:
        gigabytes = DEFAULT_GIGABYTES if gigabytes is None else gigabytes
        require(gigabytes >= 0, f"data.cache_gigabytes cannot be negative, but is {gigabytes:g}. 0 turns it off.")
        self.folder = Path(folder or cache_folder()).expanduser().absolute() / "records"
        self.budget = gigabytes * 1e9
        self.own: dict[Path, int] = {}

    def fits(self, count: int, size: int) -> bool:
        """Whether the budget could hold these records. It does not depend on the state of the disk."""
        return count * (size + SEAL_BYTES) <= self.budget

    def open(self, key: Any, count: int, size: int) -> Records:
        """The records for a key of JSON data, which must hold all that their content depends on."""
        name = hashlib.sha256(json.dumps([VERSION, key, count, size], default=repr).encode()).hexdigest()[:32]
        path, length = self.folder / f"{name}{SUFFIX}", count * (size + SEAL_BYTES)
        if sum((self.own | {path: length}).values()) <= self.budget:
            with suppress(OSError):
                self.folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's photos
                with FileLock(self.folder / ".lock", timeout=60):
                    if self._reserve(path, length):
                        self.own[path] = length
                        return Records(path, size)
        return Records(None, size)

    def _reserve(self, path: Path, length: int) -> bool:
        files = {file: file.stat() for file in self.folder.glob(f"*{SUFFIX}")}
        # Checkpoints matter more than a cache, so it leaves at least half of the room that it finds.
        written = sum(min(status.st_size, 512 * getattr(status, "st_blocks", 0)) for status in files.values())
        limit = min(self.budget, (shutil.disk_usage(self.folder).free + written) / 2)
        kept = self.own | {path: length}
        if sum(kept.values()) > limit:
            return False
        others = sorted(files.keys() - kept.keys(), key=lambda file: files[file].st_mtime_ns, reverse=True)
        total = sum(kept.values())
        for file in others:
            total += files[file].st_size
            if total > limit:
                file.unlink()
        path.touch()
        os.truncate(path, length)
        return True
