"""Dense labels on disk, read as training reads them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from stitchwork.data.sampler import Part
from stitchwork.images.preprocessing import Preprocessing
from stitchwork.training.config import make_data

SIZE = (24, 32)


def task(kind, **settings):
    return {"class_path": kind, "init_args": settings}


def save(name, values, orientation=None, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npy"):
        np.save(name, values)
        return name
    image = values if isinstance(values, Image.Image) else Image.fromarray(values)
    if orientation:
        (exif := Image.Exif())[0x0112] = orientation
        options["exif"] = exif
    image.save(name, **options)
    return name


def noise(seed=0, size=SIZE):
    return np.random.default_rng(seed).integers(256, size=(*size, 3), dtype=np.uint8)


def write_coco(boxes_by_photo, size=SIZE, name="boxes.json"):
    images = [
        {"id": 7 + at, "file_name": photo, "height": size[0], "width": size[1]}
        for at, photo in enumerate(boxes_by_photo)
    ]
    annotations = [
        {"image_id": 7 + at, "category_id": 3, "bbox": box}
        for at, boxes in enumerate(boxes_by_photo.values())
        for box in boxes
    ]
    content = {"images": images, "annotations": annotations, "categories": [{"id": 3, "name": "spot"}]}
    Path(name).write_text(json.dumps(content))
    return name


def loaded(tasks, size=SIZE, resize="stretch", augment=None, seed=0, **columns):
    """The data for these columns. The last row is for validation, and any missing photos are made up."""
    rows = len(next(iter(columns.values())))
    columns.setdefault("image", None)
    columns["image"] = columns["image"] or [save(f"photos/{row}.png", noise(row, size)) for row in range(rows)]
    pd.DataFrame({**columns, "split": ["train"] * (rows - 1) + ["val"]}).to_csv("table.csv", index=False)
    data = make_data({"table": "table.csv", "tasks": tasks, "augment": augment})
    data.load(Preprocessing(size, resize, "bilinear", (0.5,) * 3, (0.25,) * 3), seed)
    return data


def batch_of(data, split="train", epoch=0):
    photos = data.photos[split]
    return photos[Part(np.arange(len(photos)), 0, len(photos), epoch, 0)]


def read_back(kind, files, size=SIZE, **settings):
    """The fitted task, and the first file's target."""
    data = loaded({"label": task(kind, **settings)}, size, label=[*files, files[0]])
    return data.tasks[0], batch_of(data).targets[0][0].numpy()
