"""Photos with more than 8 bits a channel, which Pillow's `convert` would clip to white or round to black."""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

ValueRange = tuple[float, float]

DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
ROWS_AT_ONCE = 256


def has_deep_colour(unloaded: Any) -> bool:
    return any(DEEP_COLOUR.fullmatch(str(_arguments(tile)[0])) for tile in unloaded.tile)


def deep_values(upright: Image.Image, path: str | Path, deep_colour: bool) -> np.ndarray | None:
    """The stored values, shaped (height, width) or (height, width, 3). None for an 8-bit photo."""
    if deep_colour:
        return np.asarray(upright)[..., :3].astype(np.uint16) << 8 | _low_bytes(path)[..., :3]
    return np.asarray(upright) if upright.mode.startswith(("I", "F")) else None


def _low_bytes(path: str | Path) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one."""
    with Image.open(path) as image:
        for index, tile in enumerate(image.tile):
            layout, *rest = _arguments(tile)
            swapped = layout[:-1] + OTHER_BYTE_ORDER[layout[-1]]
            image.tile[index] = tile._replace(args=(swapped, *rest) if rest else swapped)
        image.load()
        return np.asarray(ImageOps.exif_transpose(image))


def _arguments(tile: Any) -> tuple[Any, ...]:
    return tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)


def extremes(values: np.ndarray) -> ValueRange:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def range_holding(lowest: float, highest: float) -> ValueRange:
    """From zero, or below, to the top of the bit depth in use: 4095 for a 12-bit camera, and 1 for fractions."""
    top = 2 ** int(highest).bit_length() - 1 if highest > 1 and highest.is_integer() else max(highest, 1)
    return min(lowest, 0.0), float(top)


def to_8_bits(image: Image.Image, values: np.ndarray, value_range: ValueRange) -> Image.Image:
    """`values` scaled from that range, with the transparency and the colour profile of `image`."""
    black, white = value_range
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), ROWS_AT_ONCE):  # a whole slide in floats would take gigabytes
        shares = (values[start : start + ROWS_AT_ONCE].astype(np.float32) - black) / (white - black)
        pixels[start : start + ROWS_AT_ONCE] = (np.nan_to_num(shares).clip(0, 1) * 255).round()
    scaled = Image.fromarray(pixels)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    elif "transparency" in image.info:
        visible = np.atleast_3d(values != image.info["transparency"]).any(axis=2)
        scaled.putalpha(Image.fromarray(visible))
    scaled.info["icc_profile"] = image.info.get("icc_profile")
    return scaled
