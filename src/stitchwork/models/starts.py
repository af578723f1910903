"""The checkpoints that a run starts from. Its split, its identity and its weights all come from one reading."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from stitchwork.models.checkpoint import read_checkpoint


class Start(NamedTuple):
    checkpoint: dict[str, Any]
    digest: str  # of the file's bytes


_read: dict[tuple[Path, int, int], Start] = {}


def read_start(path: str | Path) -> Start:
    """Kept until `forget_starts`, or until the file changes."""
    path, content, key = Path(path), None, (Path(path), 0, 0)
    with suppress(OSError):  # which `read_checkpoint` explains
        key = (path, path.stat().st_ino, path.stat().st_mtime_ns)
        if key in _read:
            return _read[key]
        content = path.read_bytes()
    _read[key] = Start(read_checkpoint(path, content), hashlib.sha256(content or b"").hexdigest()[:16])
    return _read[key]


def forget_starts() -> None:
    _read.clear()
