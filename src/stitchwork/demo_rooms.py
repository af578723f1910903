"""Rendered rooms with balls in them, whose masks, depths, normals and boxes are exact."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

FOCAL_LENGTH = 0.9  # in widths of the picture


class Room(NamedTuple):
    photo: np.ndarray
    mask: np.ndarray  # 0 for wall, 1 for floor and 2 for ball
    depth: np.ndarray  # metres along the line of sight
    normals: np.ndarray  # right, up and toward the viewer
    boxes: list[list[int]]  # left, top, width and height of what shows of each ball


def render_room(random: np.random.Generator, size: tuple[int, int]) -> Room:
    """Casts a ray through each pixel's centre, from a camera at the origin that looks down the negative z axis."""
    y, x = np.mgrid[: size[0], : size[1]] + 0.5
    rays = np.stack([x - size[1] / 2, size[0] / 2 - y, np.full(size, -FOCAL_LENGTH * size[1])], axis=-1)
    rays /= FOCAL_LENGTH * size[1]
    turn, height, far = random.uniform(0.3, 1.2), random.uniform(1.0, 1.4), random.uniform(4.5, 7)
    left, right = [np.sin(turn), 0, np.cos(turn)], [-np.cos(turn), 0, np.sin(turn)]
    planes = [(left, far * left[2]), (right, far * right[2]), ([0, 1, 0], height)]
    depths, normals = [], []
    with np.errstate(divide="ignore", invalid="ignore"):
        for normal, distance in planes:
            depths.append(-distance / (rays @ normal))
            normals.append(np.broadcast_to(normal, rays.shape))
        for _ in range(random.integers(4)):
            radius = random.uniform(0.35, 0.6)
            centre = np.array([random.uniform(-1.1, 1.1), radius - height, -random.uniform(2.3, 3.6)])
            along, lengths = rays @ centre, np.square(rays).sum(axis=-1)
            depths.append((along - np.sqrt(along**2 - lengths * (centre @ centre - radius**2))) / lengths)
            normals.append((rays * depths[-1][..., None] - centre) / radius)
    ahead = np.where(np.array(depths) > 0, depths, np.inf)
    nearest, depth = ahead.argmin(axis=0), ahead.min(axis=0)
    normal = np.take_along_axis(np.array(normals), nearest[None, ..., None], axis=0)[0]

    paints = np.vstack(
        [random.uniform(0.7, 1, (3, 3)) * [[1], [1], [0.75]], random.permuted([[1, 0.6, 0.15]] * 3, axis=1)]
    )
    lamp = np.array([0, 0.5, 0]) - rays * depth[..., None]  # just above the camera, so brightness tells the distance
    light = 0.15 + 2.6 * (normal * lamp).sum(axis=-1).clip(0) / np.square(lamp).sum(axis=-1)
    photo = 255 * paints[nearest] * light[..., None] + random.normal(0, 2, rays.shape)
    places = (np.argwhere(nearest == ball)[:, ::-1] for ball in range(len(planes), len(depths)))
    boxes = [[*own.min(axis=0).tolist(), *(np.ptp(own, axis=0) + 1).tolist()] for own in places if len(own)]
    return Room(photo.clip(0, 255).astype(np.uint8), (nearest - 1).clip(0, 2).astype(np.uint8), depth, normal, boxes)


def write_rooms(
    folder: str | Path = "data/rooms", count: int = 600, size: tuple[int, int] = (96, 128), seed: int = 0
) -> Path:
    """Write the photos, their labels and a table. A fifth of the rows lack each kind of label."""
    folder, random = Path(folder), np.random.default_rng(seed)
    for name in ("photos", "mask", "depth", "normals"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    rows, images, annotations = [], [], list[dict[str, object]]()
    for index in range(count):
        room, name = render_room(random, size), f"{index:04}.png"
        Image.fromarray(room.photo).save(folder / "photos" / name, compress_level=1)
        row = {"image": f"photos/{name}", "empty": "no" if room.boxes else "yes"}
        labels = {
            "mask": room.mask,
            "depth": (1000 * room.depth).round().astype(np.uint16),
            "normals": (127.5 * (room.normals + 1)).round().astype(np.uint8),
        }
        for kind, values in labels.items():
            if random.random() < 0.8:
                row[kind] = f"{kind}/{name}"
                Image.fromarray(values).save(folder / row[kind], compress_level=1)
        if random.random() < 0.8:
            images.append({"id": index, "file_name": row["image"], "height": size[0], "width": size[1]})
            for box in room.boxes:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": index,
                        "category_id": 1,
                        "bbox": box,
                        "area": box[2] * box[3],
                        "iscrowd": 0,
                    }
                )
        rows.append(row)
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "ball"}]}
    (folder / "boxes.json").write_text(json.dumps(coco))
    pd.DataFrame(rows, columns=["image", "empty", *labels]).to_csv(folder / "rooms.csv", index=False)
    return folder / "rooms.csv"
