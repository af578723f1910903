"""A picture of what the network sees."""

from pathlib import Path

import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torchvision.transforms.v2.functional import to_pil_image

from stitchwork.data.augment import Augment
from stitchwork.files import atomic_write
from stitchwork.images.preprocessing import Preprocessing

PHOTOS, VIEWS = 8, 5
LARGEST_TILE, GAP, HEADING = (224, 160), 6, 30


def save_sample_sheet(
    paths: pd.Series, preprocessing: Preprocessing, augment: Augment | None, seed: int, file: Path
) -> None:
    """One row per photo: as it is scored, then as several training steps might see it."""
    transforms = [augment.build(preprocessing)] * VIEWS if augment else []
    source = augment.source(preprocessing) if augment else preprocessing
    rows = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for path in paths.sample(min(PHOTOS, len(paths)), random_state=seed):
            larger = source.load(path)
            views = [preprocessing.load(path), *(transform(larger) for transform in transforms)]
            rows.append([ImageOps.contain(to_pil_image(view), LARGEST_TILE) for view in views])
    width, height = (side + GAP for side in rows[0][0].size)
    sheet = Image.new("RGB", (GAP + width * len(rows[0]), HEADING + height * len(rows)), "#404040")
    for column, heading in enumerate(["as scored", "augmented for training"]):
        ImageDraw.Draw(sheet).text((GAP + column * width, GAP), heading, "white", ImageFont.load_default(15))
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (GAP + column * width, HEADING + row * height))
    with atomic_write(file) as opened:
        sheet.save(opened, "PNG", compress_level=1)
