"""Finding each photo's boxes in COCO files, and moving them with the photo.

A target is shaped (boxes, [left, top, right, bottom, class, is a crowd]), in pixels of the network's input.
It is filled up with `NO_BOX`, so a photo with no boxes differs from an unlabelled one.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.errors import require
from stitchwork.images.view import View, clip_boxes, move_boxes
from stitchwork.tasks.base import Files, Size
from stitchwork.tasks.dense.base import ASK_FRAME, Label, Load, refuse_labels
from stitchwork.tasks.dense.coco import Coco, read_coco
from stitchwork.tasks.dense.survey import digest, photo_frames

NO_BOX = -1
BOX_FORM = "A box is [left, top, width, height] in pixels."
LEAST_VISIBLE = 0.25  # the share of a box's area that must survive cropping


def coco_files(files: Files, column: str, annotations: list[str]) -> pd.Series:
    """Each row's COCO file: the one that its cell names, or else one of `annotations`."""
    named = files.locate(column) if files.has_column(column) else None
    if named is not None and (not annotations or named.str.lower().str.endswith(".json").any()):
        choices = [[path] if path else [] for path in named]
    else:
        choices = [annotations] * len(files.photos)
    read = cache(read_coco)
    return pd.Series([_file_for(*row, read) for row in zip(files.photos, choices, strict=True)], dtype="str")


def _file_for(photo: str, paths: Sequence[str], read: Callable[[str], Coco]) -> str:
    """The file that names the photo most fully, or "" if none lists it."""
    found = {path: read(path).matches(photo) for path in paths}
    most = max((steps for steps, _ in found.values()), default=0)
    best = {path: images[0] for path, (steps, images) in found.items() if steps == most > 0}
    first, *others = best or [""]
    for other in others:
        require(
            read(first).named_boxes(best[first]) == read(other).named_boxes(best[other]),
            f"{first} and {other} give {photo} different boxes. Merge the files, or keep one. "
            "If they mean different photos, give each `file_name` its folder.",
        )
    return first


def read_labels(cells: pd.DataFrame, drawn_on: str | None) -> list[Label]:
    labels, faults, owners = [], [], dict[int, str]()
    read = cache(read_coco)  # also keeps each image alive, so that no other takes its `id`
    for place, path, photo, frame in zip(cells.index, cells["label"], cells["photo"], photo_frames(cells), strict=True):
        coco = read(path)
        annotated, *rivals = coco.matches(photo)[1]
        (height, width), orientation = frame or (annotated.size or (1, 1), 1)
        on_its_side, boxes = orientation > 4, annotated.boxes
        size = annotated.size or ((width, height) if on_its_side and drawn_on == "stored" else (height, width))
        if rivals or owners.setdefault(id(annotated), photo) != photo:
            faults.append(
                f"{place}: {path} does not tell {photo} from its namesakes. Give each `file_name` its folder."
            )
        elif on_its_side and not annotated.size and not drawn_on:
            faults.append(f"{place}: {path} gives no size for {photo}, which has an EXIF orientation. {ASK_FRAME}")
        elif fault := _box_fault(boxes, size):
            faults.append(f"{place}: {path} has {fault} for {Path(photo).name}. {BOX_FORM}")
        names = [coco.names[int(position)] for position in boxes[:, 4]]
        content = repr((coco.named_boxes(annotated), size)).encode()
        contents = {"names": names, "file": path, "boxes": boxes}
        labels.append(Label(digest(content), size, (height, width), orientation, 1, contents))
    refuse_labels(faults, len(cells))
    return labels


def _box_fault(boxes: np.ndarray, size: Sequence[int]) -> str | None:
    corners, limits = boxes[:, :4], np.array(size[::-1])
    if not np.isfinite(corners).all() or (corners[:, 2:] < corners[:, :2]).any():
        return "a box of negative or unknown size"
    if len(corners) and corners.max() <= 1 < limits.min():
        return "boxes in fractions of the photo"
    # Tools let a box run a little over the edge.
    outside = (corners[:, :2] > limits) | (corners[:, 2:] < 0) | (corners[:, 2:] > 1.25 * limits)
    return f"a box far outside the {limits[0]}×{limits[1]} pixels" if outside.any() else None


def box_loader(rows: int, positions: np.ndarray, labels: list[Label], classes: list[str]) -> Load:
    """All boxes lie end to end in one array, which forked workers share."""
    index_of = {name: index for index, name in enumerate(classes)}
    counts, parts = np.zeros(rows + 1, int), [np.zeros((0, 6))]
    for position, label in zip(positions, labels, strict=True):
        boxes = label.contents["boxes"] / [*label.size[::-1] * 2, 1, 1]
        boxes[:, 4] = [index_of.get(name, NO_BOX) for name in label.contents["names"]]
        parts.append(boxes[boxes[:, 4] != NO_BOX])
        counts[position + 1] = len(parts[-1])
    return partial(_load, np.concatenate(parts), counts.cumsum(), max(counts.max(), 1))


def _load(everything: np.ndarray, starts: np.ndarray, most: int, row: int, view: View | None, size: Size) -> Tensor:
    if view is None:
        return torch.zeros(most, 6)
    boxes = everything[starts[row] : starts[row + 1]]
    whole, cropped = move_boxes(clip_boxes(boxes[:, :4]), view.matrix), clip_boxes(boxes[:, :4], view.window)
    left = clip_boxes(move_boxes(cropped, view.matrix))
    in_window, before, after = ((own[:, 2:] - own[:, :2]).prod(axis=1) for own in (cropped, whole, left))
    kept = (in_window > 0) & (after > LEAST_VISIBLE * before)
    target = np.full((most, 6), NO_BOX, np.float32)
    target[: kept.sum()] = np.hstack([left * (size[::-1] * 2), boxes[:, 4:]])[kept]
    return torch.from_numpy(target)


def real_boxes(boxes: Tensor) -> Tensor:
    return boxes[boxes[:, 4] != NO_BOX]
