"""What a mask's pixels hold, and which of those values are classes.

A value is a number, or a colour packed into one. A grey colour is its number, so that black is 0 in every file.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stitchwork.errors import StitchworkError, require
from stitchwork.tasks.dense.pixel_files import Pixels, opaque

COLOUR = 1 << 24
WHITE, DEEP_WHITE = 255, 65535
MOST_CLASSES, MOST_EDGE_VALUES = 1000, 24
SAME_COLOUR = 48  # the distance within which compression is taken to have changed a class's colour


def parse_value(value: int | str) -> int:
    if isinstance(value, int) or value.isdecimal():
        return int(value)
    require(re.fullmatch(r"#[0-9a-fA-F]{6}", value), f'{value!r} is neither a number nor a colour such as "#ff0000".')
    return int(pack(np.frombuffer(bytes.fromhex(value[1:]), np.uint8)))


def show_values(values: Iterable[int]) -> list[int | str]:
    """As a config writes them: all as colours if any is one."""
    values = list(values)
    if max(values, default=0) < COLOUR:
        return list(values)
    return [f"#{bytes(colour.tolist()).hex()}" for colour in unpack(np.array(values))]


def pack(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours, -1, 0).astype(np.int32)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def unpack(values: np.ndarray) -> np.ndarray:
    values = values[..., None].astype(np.int64)
    return np.where(values >= COLOUR, values >> np.array([16, 8, 0]) & 255, values)


def as_values(values: np.ndarray) -> np.ndarray:
    return pack(values) if values.ndim == 3 else values.astype(np.int32)


def inspect_mask(pixels: Pixels) -> dict[str, Any]:
    """Each value with its pixels, and with those that equal their four neighbours, which a soft edge's do not."""
    stored = opaque(pixels.values)
    require(stored.ndim == 2 or stored.dtype == np.uint8, "has colours of more than 8 bits. Save it with 8.")
    require(stored.dtype.kind != "f" or (stored == stored.round()).all(), "holds fractions. A mask has whole numbers.")
    values = as_values(stored)
    places, distinct = pd.factorize(values.ravel())
    inner = values[1:-1, 1:-1]
    around = (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:])
    flat = np.logical_and.reduce([inner == own for own in around])
    counts = np.bincount(places)
    solid = np.bincount(places.reshape(values.shape)[1:-1, 1:-1][flat], minlength=len(counts))
    order = np.lexsort((-counts, -solid))
    kept = order[: min(int(np.count_nonzero(solid)), MOST_CLASSES) + MOST_EDGE_VALUES]
    return {
        "values": distinct[kept].tolist(),
        "counts": counts[kept].tolist(),
        "solid": solid[kept].tolist(),
        "colours": None if pixels.palette is None else pack(pixels.palette[distinct[kept]]).tolist(),
        "lossy": pixels.lossy,
    }


def palette_holds_indices(masks: Sequence[dict[str, Any]]) -> bool:
    """Not if an optimiser has numbered each file's colours afresh, or if other files hold the colours themselves."""
    pairs = {pair for own in masks if own["colours"] for pair in zip(own["values"], own["colours"], strict=True)}
    plain = {value for own in masks if not own["colours"] for value in own["values"]}
    colours = {colour for _, colour in pairs}
    consistent = len(dict(pairs)) == len(pairs)
    return consistent and max(colours, default=0) >= COLOUR and max(plain, default=0) < COLOUR


def totals(masks: Sequence[dict[str, Any]], by_index: bool) -> pd.DataFrame:
    """The `counts` and `solid` pixels of each value, in order."""
    values = np.concatenate([values_in(own, by_index) for own in masks])
    columns = {name: np.concatenate([own[name] for own in masks]) for name in ("counts", "solid")}
    return pd.DataFrame(columns).groupby(values).sum()


def values_in(mask: dict[str, Any], by_index: bool) -> list[int]:
    return mask["values"] if by_index else mask["colours"] or mask["values"]


def are_soft(found: pd.DataFrame, lossy: bool) -> bool:
    """Whether resizing, a soft brush or compression has left values between those of the classes."""
    if lossy:
        return True
    only_on_edges = int((found["solid"] < 0.02 * found["counts"]).sum())
    if found.index.max() >= COLOUR:
        return only_on_edges >= max(4, len(found) / 2)
    if only_on_edges >= max(16, 0.75 * len(found)):  # more, since small index masks have thin classes
        return True
    return found.index.max() <= WHITE and len(found.loc[32 : WHITE - 1]) > 1 and not _has_solid_greys(found)


def _has_solid_greys(found: pd.DataFrame) -> bool:
    middle = found.loc[32:223].sum()
    return bool(middle["solid"] > 0.1 * middle["counts"])


def soft_classes(found: pd.DataFrame, lossy: bool) -> list[int]:
    """The values that soft edges lie between."""
    if np.ptp(unpack(found.index.to_numpy()), axis=1).max() < SAME_COLOUR:  # grey, give or take compression
        if not WHITE // 2 < unpack(found.index.to_numpy()).max() <= WHITE or _has_solid_greys(found):
            raise StitchworkError(
                "These masks are compressed or have soft edges, and are not black and white, so their classes cannot "
                "be told apart. Save them as PNG with hard edges, or list the classes' grey levels in `values`. "
                "If every value is a class, set `soft: false`."
            )
        return [0, WHITE]
    classes: list[int] = []
    for value in found[found["solid"] > 0.2 * found["counts"]].sort_values("solid", ascending=False).index.tolist():
        if not classes or _distances(np.array([value]), classes).min() > SAME_COLOUR**2:
            classes.append(value)
    require(
        not lossy,  # which can leave a small class without any patch of one colour
        f"Compression has changed these masks. List each class's colour in `values`. "
        f"The commonest: {show_values(classes[:8])}.",
    )
    return sorted(classes)


def nearest(values: np.ndarray, choices: Sequence[int]) -> np.ndarray:
    return np.array(choices)[_distances(values, choices).argmin(axis=1)]


def _distances(values: np.ndarray, choices: Sequence[int]) -> np.ndarray:
    return np.square(unpack(values)[:, None] - unpack(np.array(choices))).sum(axis=2)


def marks_of_void(found: Sequence[int]) -> list[int]:
    """Negative values and 65535 beside class indices, which arrays and 16-bit files use for pixels to leave out."""
    marks = [value for value in found if value < 0 or value == DEEP_WHITE]
    others = set(found).difference(marks)
    return marks if len(others) > 1 and max(others) <= MOST_CLASSES else []


def white_is_void(masks: Sequence[dict[str, Any]], found: Sequence[int], by_index: bool) -> bool:
    """255 beside class indices marks pixels to leave out, as in Pascal VOC and Cityscapes."""
    others = [value for value in found if value != WHITE]
    if WHITE not in found or len(others) < 2 or max(others) >= max(4 * len(others), 32):
        return False
    require(
        others != [0, 1] or any({1, WHITE} <= set(values_in(own, by_index)) for own in masks),
        "Some masks hold 1 and others 255. If both mean the object, save them all one way. "
        "If 255 marks pixels to leave out, set `ignore: 255`.",
    )
    return True
