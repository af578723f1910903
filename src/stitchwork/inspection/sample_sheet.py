"""A picture of what the network sees."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torchvision.transforms.v2.functional import to_pil_image

from stitchwork.data.augment import Augment
from stitchwork.data.dataset import Photos
from stitchwork.data.examination import cells_of
from stitchwork.data.sampler import Part
from stitchwork.data.sources import Rows
from stitchwork.files import atomic_write
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.inspection.counts import has_label
from stitchwork.tasks import Task
from stitchwork.tasks.labels import class_labels

PHOTOS, VIEWS = 8, 5
LARGEST_TILE, GAP, HEADING = (224, 160), 6, 30
LARGEST_OVERLAY = (224, 448)  # with room for a legend


def save_sample_sheet(
    rows: Rows, tasks: Sequence[Task], preprocessing: Preprocessing, augment: Augment | None, seed: int, file: Path
) -> None:
    """One row per photo: as it is scored, then as several training steps might see it.

    Those of the fitted `tasks` whose labels lie on the photo share the rows out, and draw their labels on them.
    """
    random, lines = np.random.default_rng(seed), []
    drawn: list[Task | None] = [task for task in tasks if task.reads_maps and has_label(task, rows).any()]
    for task in drawn or [None]:
        choices = _worth_showing(task, rows) if task else np.arange(len(rows))
        chosen = random.permutation(choices)[: max(PHOTOS // max(len(drawn), 1), 2)]
        lines += _lines(rows.take(np.isin(np.arange(len(rows)), chosen)), task, preprocessing, augment, seed)
    width = GAP + max(tile.width for tiles in lines for tile in tiles)
    tops = list(accumulate((GAP + max(tile.height for tile in tiles) for tiles in lines), initial=HEADING))
    sheet = Image.new("RGB", (GAP + width * len(lines[0]), tops[-1]), "#404040")
    for column, heading in enumerate(["as scored", "augmented for training"]):
        ImageDraw.Draw(sheet).text((GAP + column * width, GAP), heading, "white", ImageFont.load_default(15))
    for top, tiles in zip(tops, lines, strict=False):
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (GAP + column * width, top))
    with atomic_write(file) as opened:
        sheet.save(opened, "PNG", compress_level=1)


def _worth_showing(task: Task, rows: Rows) -> np.ndarray:
    """Labelled rows, and among them those with a class: a photo with no boxes shows nothing."""
    with_classes = np.unique(class_labels(task, cells_of(task, rows)).index)
    return with_classes if len(with_classes) else np.flatnonzero(has_label(task, rows))


def _lines(
    rows: Rows, task: Task | None, preprocessing: Preprocessing, augment: Augment | None, seed: int
) -> list[list[Image.Image]]:
    targets = [task.encode(cells := cells_of(task, rows))] if task else []
    readers = [task.reader(cells, targets[0])] if task else []
    columns, largest = [], LARGEST_OVERLAY if task else LARGEST_TILE
    for epoch, own in enumerate([None, *[augment] * VIEWS] if augment else [None]):
        photos = Photos(rows.paths, targets, preprocessing, own, seed, readers)
        batch = photos[Part(np.arange(len(rows)), 0, len(rows), epoch, 0)]
        shown = (
            [task.overlays(*pair)[0] for pair in zip(batch.images, *batch.targets, strict=True)]
            if task
            else batch.images
        )
        columns.append([ImageOps.contain(to_pil_image(image), largest) for image in shown])
    return [list(line) for line in zip(*columns, strict=True)]
