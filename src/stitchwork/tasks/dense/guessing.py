"""Guessing which kind of label some files hold, from a few of them and from their column's or folder's name."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from stitchwork.errors import StitchworkError
from stitchwork.tasks.dense import mask_values as masks
from stitchwork.tasks.dense.coco import read_coco
from stitchwork.tasks.dense.depth import Depth
from stitchwork.tasks.dense.normals import DEFAULT_AXES, Normals
from stitchwork.tasks.dense.pixel_files import Pixels, read_pixels
from stitchwork.tasks.guessing import Guess, mentions

FILES_READ = 6
MOST_VALUES_IN_A_MASK = 64
MASK_WORDS = "mask masks seg segmentation semantic label labels annotation annotations gt"


def guess_from_files(name: str, paths: Sequence[str]) -> Guess | None:
    """None if they seem to be photos, or cannot be read."""
    if paths[0].lower().endswith(".json"):
        with suppress(StitchworkError):
            return Guess("Detection", f"COCO boxes of {len(read_coco(paths[0]).names):,} categories")
        return None
    files = []
    for path in paths[:: 1 + len(paths) // FILES_READ]:
        with suppress(StitchworkError):
            files.append(read_pixels(path))
    for guess in (_normals, _depth, _mask) if files else ():
        with suppress(StitchworkError):
            if found := guess(name, files):
                return found
    return None


def _has_few_values(pixels: Pixels) -> bool:
    values = pixels.values[::2, ::2].reshape(-1, *pixels.values.shape[2:])
    return len(np.unique(values[:: 1 + len(values) // 10_000], axis=0)) <= MOST_VALUES_IN_A_MASK


def _normals(name: str, files: list[Pixels]) -> Guess | None:
    full = all(Normals.inspect(own)["pixels"] > own.values[..., 0].size / 4 for own in files)
    if mentions(name, "normal normals") or (
        full and not mentions(name, MASK_WORDS) and not any(map(_has_few_values, files))
    ):
        return Guess("Normals", f"unit vectors; set `axes` unless they point {DEFAULT_AXES}")
    return None


def _depth(name: str, files: list[Pixels]) -> Guess | None:
    whole = [Depth.inspect(own)["whole"] for own in files]
    deep = all(own.values.itemsize > 1 and not _has_few_values(own) for own in files)
    if not mentions(name, "depth depths distance") and (mentions(name, MASK_WORDS) or not deep):
        return None
    unit = "in the files' unit; `scale: 1000` turns millimetres into metres" if any(whole) else "as floats"
    return Guess("Depth", f"depths {unit}")


def _mask(name: str, files: list[Pixels]) -> Guess | None:
    found = masks.totals([masks.inspect_mask(own) for own in files], by_index=False)
    flat = found["solid"].sum() > 0.5 * sum(own.values.shape[0] * own.values.shape[1] for own in files)
    if flat and (mentions(name, MASK_WORDS) or all(map(_has_few_values, files))):
        return Guess("Segmentation", "masks; if a value means unlabelled, name it in `ignore`")
    return None


def guess_boxes(paths: Sequence[str], photos: Sequence[str]) -> Guess | None:
    """From those of the files that are COCO labels of these photos. Where two overlap, the one with more boxes."""
    counts: dict[str, dict[str, int]] = {}
    for path in paths:
        with suppress(StitchworkError):
            coco = read_coco(path)
            if not coco.predicted:
                counts[path] = {photo: len(own.boxes) for photo in photos for own in coco.matches(photo)[1]}
    fitting: list[str] = []
    for path in sorted(counts, key=lambda path: -sum(counts[path].values())):
        if any(counts[path].values()) and all(counts[path].keys().isdisjoint(counts[other]) for other in fitting):
            fitting.append(path)
    fitting.sort()
    options = {"annotations": fitting if len(fitting) > 1 else "".join(fitting)}
    return Guess("Detection", "COCO boxes; photos that it does not list are unlabelled", options) if fitting else None
