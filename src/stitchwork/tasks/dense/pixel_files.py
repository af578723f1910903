"""Files that hold a value for each pixel: pictures, or NumPy arrays."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from stitchwork.errors import StitchworkError, first_line, require
from stitchwork.images.deep import deep_values, has_deep_colour
from stitchwork.images.read import MOST_PIXELS, open_image, orientation_of


class Pixels(NamedTuple):
    values: np.ndarray  # as stored, shaped (height, width) or (height, width, channels)
    orientation: int = 1  # which has been applied
    palette: np.ndarray | None = None  # the colours that the values stand for
    lossy: bool = False


def read_pixels(path: str) -> Pixels:
    if path.lower().endswith(".npy"):
        return Pixels(_read_array(path))
    with open_image(path) as image:
        deep_colour, orientation = has_deep_colour(image), orientation_of(image)
        lossy = _is_lossy(image, path)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            return Pixels(np.asarray(image), orientation, _palette(image))
        values = deep_values(image, path, deep_colour)
        if values is None:
            values = np.asarray(image.convert({"1": "L", "L": "L", "RGB": "RGB"}.get(image.mode, "RGBA")))
        return Pixels(values, orientation, None, lossy)


def _is_lossy(image: Image.Image, path: str) -> bool:
    if image.format == "WEBP":  # Pillow does not tell, but the name of the lossless chunk does
        return b"VP8L" not in Path(path).read_bytes()
    return image.format in ("JPEG", "MPO", "AVIF", "HEIF") or "jpeg" in str(image.info.get("compression"))


def _palette(image: Image.Image) -> np.ndarray:
    """256 colours, with transparency treated as in a picture that has no palette."""
    image.apply_transparency()
    listed = np.array(image.getpalette("RGBA") or [0, 0, 0, 255], np.uint8).reshape(-1, 1, 4)
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(listed)] = opaque(listed).reshape(len(listed), -1)
    return palette


def opaque(values: np.ndarray) -> np.ndarray:
    """On black. A mask that is painted in black on a clear sheet is its transparency."""
    if values.ndim < 3 or values.shape[2] < 4:
        return values
    colours, alpha = values[..., :3], values[..., 3:]
    if alpha.min() == 255:
        return colours
    visible = (colours.astype(np.uint16) * alpha // 255).astype(np.uint8)
    return visible if visible.any() else alpha[..., 0]


def _read_array(path: str) -> np.ndarray:
    try:
        values: np.ndarray = np.lib.format.open_memmap(path, "r")  # reads the header alone, and unpickles nothing
    except FileNotFoundError as error:
        raise StitchworkError(f"{path} does not exist.") from error
    except (OSError, ValueError, EOFError) as error:
        raise StitchworkError(f"{path} cannot be read as an array of numbers ({first_line(error)}).") from error
    if values.ndim == 3 and len(values) in (1, 3) and values.shape[2] not in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    require(
        values.dtype.kind in "biuf" and values.size and values.ndim in (2, 3) and values.shape[2:] in ((), (3,)),
        f"{path} holds {values.dtype} of shape {values.shape}. It takes numbers shaped (height, width[, 3]).",
    )
    require(
        len(values) * values.shape[1] <= MOST_PIXELS, f"{path} is over {MOST_PIXELS // 10**6} megapixels. Shrink it."
    )
    return np.asarray(values)


def as_png(values: np.ndarray) -> tuple[str, bytes]:
    Image.fromarray(values).save(content := io.BytesIO(), "PNG", compress_level=3)
    return ".png", content.getvalue()


def as_npy(values: np.ndarray) -> tuple[str, bytes]:
    np.save(content := io.BytesIO(), values)
    return ".npy", content.getvalue()
