"""Finding the photos in a folder."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from stitchwork.errors import StitchworkError
from stitchwork.images.read import SUFFIXES

HIDDEN = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN")  # what systems, Office and file servers leave about


def is_photo_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def find_images(folder: Path) -> list[str]:
    """The photos in and below a folder, as sorted paths from it."""
    return sorted(prefix + name for prefix, names in walk_photos(folder) for name in names)


def walk_photos(top: Path, skip_unreadable: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Each folder's path from `top`, such as `train/rust/`, and its photos' names. Shallow folders come first."""
    waiting = deque([("", frozenset[Path]())])
    while waiting:
        prefix, above = waiting.popleft()
        folder = (top / prefix).resolve()
        if folder in above:  # links are followed, but not in a circle
            continue
        try:
            entries = sorted((e.name, e.is_dir()) for e in os.scandir(folder) if not e.name.startswith(HIDDEN))
        except OSError as error:
            if skip_unreadable:
                continue
            raise StitchworkError(f"Cannot list {top / prefix}: {error.strerror}.") from error
        waiting.extend((f"{prefix}{name}/", above | {folder}) for name, is_folder in entries if is_folder)
        yield prefix, [name for name, is_folder in entries if not is_folder and is_photo_name(name)]
