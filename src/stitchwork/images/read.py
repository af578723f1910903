"""Reading a photo as a viewer would show it."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pillow_heif
from PIL import ExifTags, Image, ImageOps

from stitchwork.errors import StitchworkError
from stitchwork.images.colour import to_srgb
from stitchwork.images.deep import ValueRange, deep_values, extremes, has_deep_colour, range_holding, to_8_bits

FORMATS = {
    "JPEG": ".jpg .jpeg .jpe .jfif",
    "PNG": ".png",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "AVIF": ".avif",
    "HEIF": ".heic .heif .hif",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "JPEG2000": ".jp2",
}
SUFFIXES = frozenset(" ".join(FORMATS.values()).split())
MOST_PIXELS = 250_000_000
DECODER_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, struct.error)

pillow_heif.register_heif_opener()
# From the header alone, Pillow warns above this number and refuses above twice it.
Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(path: str | Path, at_least: int | None = None, value_range: ValueRange | None = None) -> Image.Image:
    """The upright photo in 8-bit sRGB. JPEGs are decoded at a reduced size, with no side below `at_least`.

    With more than 8 bits, `value_range` is what becomes black and white. Default: the range that holds this photo.
    """
    return read_with_extremes(path, at_least, value_range)[0]


def read_with_extremes(
    path: str | Path, at_least: int | None = None, value_range: ValueRange | None = None
) -> tuple[Image.Image, ValueRange | None]:
    """As `read_image`, and the photo's lowest and highest value if it has more than 8 bits."""
    with open_image(path) as image:
        if at_least:
            image.draft("RGB", (at_least, at_least))
        deep_colour = has_deep_colour(image)  # loading forgets it
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        values = deep_values(image, path, deep_colour)
        if values is None:
            return to_srgb(image), None
        own = extremes(values)
        return to_srgb(to_8_bits(image, values, value_range or range_holding(*own))), own


def orientation_of(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def photo_frame(path: str | Path) -> tuple[tuple[int, int], int]:
    """The upright photo's full height and width, and its EXIF orientation."""
    with open_image(path) as image:
        orientation = orientation_of(image)
        on_its_side = orientation > 4 and image.format != "TIFF"  # Pillow gives a TIFF's upright size
        return (image.size if on_its_side else (image.height, image.width)), orientation


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """The file, not yet decoded. Its content decides the format, and any failure becomes a message."""
    try:
        with Image.open(path, formats=list(FORMATS)) as image:
            yield image
    except FileNotFoundError as error:
        raise StitchworkError(f"{path} does not exist.") from error
    except Image.DecompressionBombError as error:
        raise StitchworkError(f"{path} is over the limit of {MOST_PIXELS // 10**6} megapixels. Shrink it.") from error
    except DECODER_ERRORS as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error).strip()
        raise StitchworkError(f"{path} cannot be read ({reason}).") from error
