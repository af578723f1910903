"""Reading and writing boxes as COCO JSON."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from stitchwork.errors import StitchworkError, first_line, require
from stitchwork.files import atomic_write, file_stamp
from stitchwork.tasks.base import SaveCell

MOST_BYTES, MOST_NAMESAKES = 2 * 10**9, 20
SURE = 0.5  # the score from which a box is counted and drawn


@dataclass
class Annotated:
    steps: list[str]  # of its `file_name`
    size: tuple[int, int] | None  # height and width, if the file gives them
    boxes: np.ndarray  # (boxes, [left, top, right, bottom, category's position, is a crowd]), in pixels


class Coco:
    def __init__(self, content: dict[str, Any], folder: Path) -> None:
        self.folder = folder
        categories = sorted(content["categories"], key=lambda own: (isinstance(own["id"], str), own["id"]))
        self.names = [unicodedata.normalize("NFC", str(category["name"])) for category in categories]
        self.ids = [_id(category["id"]) for category in categories]
        positions = {own: position for position, own in enumerate(self.ids)}
        boxes: dict[int | str, list[list[float]]] = {_id(image["id"]): [] for image in content["images"]}
        require(len(positions) == len(categories), "two of its categories have the same id")
        require(len(boxes) == len(content["images"]), "two of its images have the same id")
        for own in content["annotations"]:
            image, category = _id(own["image_id"]), _id(own["category_id"])
            require(image in boxes, f"annotation {own.get('id')} is for image {image}, which it does not list")
            require(category in positions, f"annotation {own.get('id')} has the unlisted category {category}")
            boxes[image].append([*_corners(own), positions[category], int(own.get("iscrowd") or 0)])
        scores = (own.get("score") for own in content["annotations"])
        self.predicted = any(isinstance(score, float) and score < 1 for score in scores)
        self.by_ending: dict[tuple[str, ...], list[Annotated]] = defaultdict(list)
        self.by_caseless_ending: dict[tuple[str, ...], list[Annotated]] = defaultdict(list)
        for image in content["images"]:
            height, width = (int(float(image.get(side) or 0)) for side in ("height", "width"))
            size = (height, width) if height and width else None
            annotated = Annotated(_steps(image["file_name"]), size, np.array(boxes[_id(image["id"])]).reshape(-1, 6))
            for start in range(len(annotated.steps)):
                ending = tuple(annotated.steps[start:])
                self.by_ending[ending].append(annotated)
                self.by_caseless_ending[_caseless(ending)].append(annotated)

    def matches(self, photo: str) -> tuple[int, list[Annotated]]:
        """In how many steps the best `file_name`s agree with the end of a photo's path, and their images."""
        steps = _steps(photo)
        for count in range(len(steps), 0, -1):
            ending = tuple(steps[-count:])
            if found := self.by_ending.get(ending) or self.by_caseless_ending.get(_caseless(ending)):
                # Among very many namesakes, a few tell whether the photo is ambiguous or simply not listed.
                found = [own for own in found[:MOST_NAMESAKES] if not self._names_another(own, photo, count)]
                return count * bool(found), found
        return 0, []

    def named_boxes(self, annotated: Annotated) -> list[tuple[str, list[float]]]:
        """In a form that depends on neither the file's order nor its ids."""
        names = [self.names[int(position)] for position in annotated.boxes[:, 4]]
        return sorted(zip(names, annotated.boxes[:, [0, 1, 2, 3, 5]].tolist(), strict=True))

    def _names_another(self, annotated: Annotated, path: str, agreeing: int) -> bool:
        """Whether the name leads to a different file: from the JSON's folder, or near the photo."""
        if path == "/".join([str(self.folder), *annotated.steps]):  # the usual case needs no look at the disk
            return False
        photo, places = Path(path), [self.folder.joinpath(*annotated.steps)]
        if agreeing < min(len(annotated.steps), len(photo.parents)):
            places.append(photo.parents[agreeing].joinpath(*annotated.steps[-agreeing - 1 :]))
        places.append(Path(*photo.parts[:-agreeing], *annotated.steps[-agreeing:]))  # which may differ in case alone
        with suppress(OSError):
            return not next((place for place in places if place.is_file()), photo).samefile(photo)
        return False


def _id(written: object) -> int | str:
    """7, 7.0 and "7" are one id."""
    text = str(written).removesuffix(".0")
    return int(text) if text.isdecimal() else text


def _corners(annotation: dict[str, Any]) -> list[float]:
    try:
        left, top, width, height = map(float, annotation["bbox"])
    except (KeyError, TypeError, ValueError) as error:
        raise StitchworkError(f"annotation {annotation.get('id')} has no `bbox` of four numbers") from error
    return [left, top, left + width, top + height]


def _caseless(steps: Sequence[str]) -> tuple[str, ...]:
    """On Windows and macOS, a tool finds IMG_1.JPG under the name img_1.jpg."""
    return tuple(step.casefold() for step in steps)


def _steps(path: str) -> list[str]:
    steps = unicodedata.normalize("NFC", path.strip()).replace("\\", "/").split("/")
    return [step for step in steps if step.strip(".")] or [""]


def read_coco(path: str) -> Coco:
    return _read(path, file_stamp(path))


@lru_cache(maxsize=16)
def _read(path: str, _stamp: int) -> Coco:
    require(Path(path).is_file(), f"{path} does not exist.")
    require(Path(path).stat().st_size <= MOST_BYTES, f"{path} is over the limit of {MOST_BYTES // 10**9} GB. Split it.")
    try:
        return Coco(json.loads(Path(path).read_bytes()), Path(path).parent)
    except (StitchworkError, OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise StitchworkError(
            f"{path} cannot be read as COCO JSON ({reason}). It takes `images`, `categories` and `annotations`, "
            "saved as UTF-8."
        ) from error


@contextmanager
def coco_writer(path: Path, classes: Sequence[str], ids: Sequence[int]) -> Iterator[SaveCell]:
    """Saves each photo's boxes, and gives their number. Nothing is held in memory."""
    id_of, counts = dict(zip(classes, ids, strict=True)), {"images": 0, "annotations": 0}
    with atomic_write(path) as file, TemporaryFile(dir=path.parent) as images:

        def add(part: str, entry: dict[str, Any]) -> None:
            text = ",\n" * bool(counts[part]) + json.dumps({"id": counts[part] + 1, **entry})
            (images if part == "images" else file).write(text.encode())
            counts[part] += 1

        def save(name: str, size: tuple[int, int], boxes: list[dict[str, Any]]) -> str:
            add("images", {"file_name": name, "height": size[0], "width": size[1]})
            for box in boxes:
                about = {"image_id": counts["images"], "category_id": id_of[box["class"]], "bbox": box["bbox"]}
                area = round(box["bbox"][2] * box["bbox"][3], 2)
                add("annotations", {**about, "score": box["score"], "area": area, "iscrowd": 0})
            return str(sum(box["score"] >= SURE for box in boxes))

        categories = json.dumps([{"id": own, "name": name} for name, own in id_of.items()])
        file.write(f'{{"info": {{}}, "categories": {categories},\n"annotations": [\n'.encode())
        yield save
        file.write(b'],\n"images": [\n')
        images.seek(0)
        file.writelines(images)
        file.write(b"]}\n")
