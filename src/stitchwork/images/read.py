"""Reading a photo as a viewer would show it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from stitchwork.errors import StitchworkError

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"})


def read_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """The upright photo in 8-bit RGB. JPEGs are decoded at a reduced size, with no side below `at_least`."""
    try:
        with Image.open(path) as image:
            if at_least:
                image.draft("RGB", (at_least, at_least))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except FileNotFoundError as error:
        raise StitchworkError(f"{path} does not exist.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise StitchworkError(f"{path} cannot be read ({reason}).") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # `convert` would clip 16 bits to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.has_transparency_data:  # dropping alpha would expose hidden colours
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def find_images(folder: Path) -> list[Path]:
    """The photos in and below a folder, sorted, without hidden files and folders."""
    return sorted(
        path
        for path in folder.glob("**/*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )
