"""Colours for drawing labels on photos, and their legend."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

Colour = tuple[int, ...]  # red, green and blue, up to 255

GOLDEN_STEP = 0.618
WIDTH, FONT_SIZE, LINE = 384, 22, 28  # in pixels; the report shows a picture at about half of this
MOST_NAMED, LONGEST_NAME = 12, 22


def class_colours(count: int) -> list[Colour]:
    """Classes that are close in number are far apart in hue."""
    colours = [colorsys.hsv_to_rgb((0.6 + GOLDEN_STEP * i) % 1, 0.9, (1.0, 1.0, 0.65)[i % 3]) for i in range(count)]
    return [tuple(int(255 * channel) for channel in colour) for colour in colours]


def with_legend(pictures: list[Tensor], drawn: Tensor, names: Sequence[str], colours: Sequence[Colour]) -> list[Tensor]:
    """The uint8 pictures at a legible size, each above a legend of the commonest among the `drawn` classes."""
    counts = drawn.bincount()
    named = sorted(counts.topk(min(MOST_NAMED, int(counts.count_nonzero()))).indices.tolist())
    legend = pil_to_tensor(_legend([(names[index], colours[index]) for index in named]))
    fitted = (ImageOps.contain(to_pil_image(own), (WIDTH, WIDTH)) for own in pictures)
    padded = (ImageOps.pad(own, (WIDTH, own.height), color="white") for own in fitted)
    return [torch.cat([pil_to_tensor(own), legend], dim=1) for own in padded]


def _legend(entries: list[tuple[str, Colour]]) -> Image.Image:
    import matplotlib  # slow to import

    # Pillow's own font has hardly any accents or other alphabets.
    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", FONT_SIZE)
    strip, x, y = Image.new("RGB", (WIDTH, LINE * MOST_NAMED), "white"), 0, 0
    draw = ImageDraw.Draw(strip)
    for name, colour in entries:
        text = " ".join(name.split())
        text = text if len(text) <= LONGEST_NAME else f"{text[: LONGEST_NAME - 1]}…"
        length = LINE + round(font.getlength(text))
        if x and x + length > WIDTH:
            x, y = 0, y + LINE
        draw.rectangle([x + 4, y + 4, x + LINE - 5, y + LINE - 5], colour, outline="grey")
        draw.text((x + LINE, y + LINE // 2), text, "black", font, anchor="lm")
        x += length + LINE // 3
    return strip.crop((0, 0, WIDTH, y + LINE))
