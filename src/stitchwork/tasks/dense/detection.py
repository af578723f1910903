"""Boxes around objects."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torchvision.utils import draw_bounding_boxes

from stitchwork.errors import abridge, require
from stitchwork.images.view import View, clip_boxes, move_boxes
from stitchwork.tasks.base import Files, Rescore, SaveCell, Size
from stitchwork.tasks.cells import names_from_config
from stitchwork.tasks.classification import MOST_CLASSES_AT_A_GLANCE, Name
from stitchwork.tasks.dense import fcos
from stitchwork.tasks.dense.base import ASK_FRAME, DenseTask, Label, Load, label_cells, refuse_labels
from stitchwork.tasks.dense.box_matching import RECALLS, RIGHT, THRESHOLDS, WRONG, Matches, match
from stitchwork.tasks.dense.coco import SURE, Coco, coco_writer, read_coco
from stitchwork.tasks.dense.colours import class_colours
from stitchwork.tasks.dense.decoder import GROUPS
from stitchwork.tasks.dense.pixelwise import photo_frames
from stitchwork.tasks.dense.survey import digest
from stitchwork.tasks.exhibits import Chart, Exhibit, Series, Table

NO_BOX = -1
BOX_FORM = "A box is [left, top, width, height] in pixels."
LEAST_VISIBLE = 0.25  # the share of a box's area that must survive cropping


class Detection(DenseTask):
    """Each photo has any number of boxes, given as COCO JSON.

    A target is shaped (boxes, [left, top, right, bottom, class, is a crowd]), in pixels of the network's input.
    It is filled up with `NO_BOX`, so a photo with no boxes differs from an unlabelled one.
    """

    headline = ("map", "ap50")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"classes": Table, "precision_against_recall": Chart}

    def __init__(
        self,
        annotations: str | list[str] | None = None,
        classes: list[Name] | None = None,
        ignore: list[Name] | None = None,
        category_ids: list[int] | None = None,
        boxes_per_photo: float | None = None,
        width: int = 64,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            annotations: One or several COCO files. Default: the one that each row's cell names.
            classes: The categories to find. Default: all that the files list.
            ignore: The categories to treat as background. Default: those that `classes` leaves out.
            category_ids: The classes' ids in predictions. Default: those of the files.
            boxes_per_photo: Scales the loss. Default: the training rows' mean.
            width: The decoder's channels.
        """
        super().__init__(**kwargs)
        require(width > 0 and width % GROUPS == 0, f"width must be a multiple of {GROUPS}, but is {width}.")
        require(boxes_per_photo is None or boxes_per_photo > 0, "boxes_per_photo must be above 0.")
        listed = [annotations] if isinstance(annotations, str) else annotations or []
        self.annotations = [str(Path(path).absolute()) for path in listed]  # so that a checkpoint finds them anywhere
        self.classes, self.category_ids = names_from_config(classes or []), category_ids or []
        require(len(set(self.classes)) == len(self.classes), f"classes repeats a name: {self.classes}.")
        self.ignore = names_from_config(ignore or [])
        self.boxes_per_photo, self.width = boxes_per_photo, width

    def source_columns(self) -> list[str]:
        return [] if self.annotations else super().source_columns()

    def with_files(self, cells: pd.DataFrame, files: Files) -> pd.DataFrame:
        column = self.column or self.name
        named = files.locate(column) if files.has_column(column) else None
        if named is not None and (not self.annotations or named.str.lower().str.endswith(".json").any()):
            choices = [[path] if path else [] for path in named]
        else:
            choices = [self.annotations] * len(cells)
        read = cache(read_coco)
        paths = [_file_for(photo, own, read) for photo, own in zip(files.photos, choices, strict=True)]
        return label_cells(pd.Series(paths, dtype="str"), files.photos)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        require((cells["label"] != "").any(), "No `file_name` in the COCO files is that of a photo in the table.")
        return super().strata(cells)

    def labels(self, cells: pd.DataFrame) -> list[Label]:
        labels, faults, owners = [], [], dict[int, str]()
        read = cache(read_coco)  # also keeps each image alive, so that no other takes its `id`
        for place, path, photo, frame in zip(
            cells.index, cells["label"], cells["photo"], photo_frames(cells), strict=True
        ):
            coco = read(path)
            annotated, *rivals = coco.matches(photo)[1]
            (height, width), orientation = frame or (annotated.size or (1, 1), 1)
            on_its_side, boxes = orientation > 4, annotated.boxes
            size = annotated.size or ((width, height) if on_its_side and self.drawn_on == "stored" else (height, width))
            if rivals or owners.setdefault(id(annotated), photo) != photo:
                faults.append(
                    f"{place}: {path} does not tell {photo} from its namesakes. Give each `file_name` its folder."
                )
            elif on_its_side and not annotated.size and not self.drawn_on:
                faults.append(f"{place}: {path} gives no size for {photo}, which has an EXIF orientation. {ASK_FRAME}")
            elif fault := _box_fault(boxes, size):
                faults.append(f"{place}: {path} has {fault} for {Path(photo).name}. {BOX_FORM}")
            names = [coco.names[int(position)] for position in boxes[:, 4]]
            content = repr((coco.named_boxes(annotated), size)).encode()
            contents = {"names": names, "file": path, "boxes": boxes}
            labels.append(Label(digest(content), size, (height, width), orientation, 1, contents))
        refuse_labels(faults, len(cells))
        return labels

    def learn(self, labels: list[Label]) -> None:
        ids: dict[str, Any] = {}
        for coco in map(read_coco, dict.fromkeys(label.contents["file"] for label in labels)):
            ids = ids | dict(zip(coco.names, coco.ids, strict=True))
        self.classes = self.classes or [name for name in ids if name not in self.ignore]
        self.ignore = [name for name in dict.fromkeys([*self.ignore, *ids]) if name not in self.classes]
        unknown = [name for name in self.classes if name not in ids]
        require(not unknown, f"classes: the annotations have no category {abridge(unknown, ', ')}, only {list(ids)}.")
        own = self.category_ids or [ids[name] for name in self.classes]
        usable = all(isinstance(one, int) for one in own) and len(set(own)) == len(self.classes) == len(own)
        require(usable or not self.category_ids, "category_ids needs a different number for each class.")
        self.category_ids = own if usable else list(range(1, len(self.classes) + 1))
        boxes = sum(name in self.classes for label in labels for name in label.contents["names"])
        require(boxes, "No training photo has a box.")
        self.boxes_per_photo = self.boxes_per_photo or round(max(boxes / len(labels), 1.0), 2)

    def fault(self, label: Label) -> str | None:
        unknown = set(label.contents["names"]).difference(self.classes, self.ignore)
        return (
            f"has boxes of {min(unknown)!r}, which no training file lists. Rename it or add it to `ignore`."
            if unknown
            else None
        )

    def classes_in(self, label: Label) -> list[str]:
        return [name for name in dict.fromkeys(label.contents["names"]) if name in self.classes]

    def loader(self, cells: pd.DataFrame) -> Load:
        """All boxes lie end to end in one array, which forked workers share."""
        counts, parts = np.zeros(len(cells) + 1, int), [np.zeros((0, 6))]
        for position, label in zip(*self.known(cells), strict=True):
            boxes = label.contents["boxes"] / [*label.size[::-1] * 2, 1, 1]
            boxes[:, 4] = [
                self.classes.index(name) if name in self.classes else NO_BOX for name in label.contents["names"]
            ]
            parts.append(boxes[boxes[:, 4] != NO_BOX])
            counts[position + 1] = len(parts[-1])
        return partial(_load, np.concatenate(parts), counts.cumsum(), max(counts.max(), 1))

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def decoder(self, channels: Sequence[int], size: Size) -> nn.Module:
        return fcos.BoxDecoder(channels, size, self.width, len(self.classes))

    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # FCOS divides by the batch's points on boxes. Their usual number keeps each row's loss its own.
        losses = []
        for own, target in zip(outputs, targets.to(outputs.dtype), strict=True):
            boxes = _real(target)
            single, crowds = boxes[boxes[:, 5] == 0], boxes[boxes[:, 5] != 0]
            losses.append(fcos.summed_loss(own, single[:, :4], single[:, 4].long(), crowds[:, :4]))
        return torch.stack(losses) / (fcos.POINTS_PER_BOX * (self.boxes_per_photo or 1))

    def summarise(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        found = outputs.new_full((len(outputs), fcos.MOST_BOXES, 6), NO_BOX)
        for row, boxes in zip(found, map(fcos.detections, outputs), strict=True):
            row[: len(boxes)] = boxes
        return torch.column_stack([self.loss(outputs, targets), found.flatten(1)]).float(), targets.float()

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        from torchmetrics.functional.detection import mean_average_precision  # slow to import

        found, truths = _unpacked(outputs, targets)
        figures: Any = mean_average_precision(
            [{"boxes": own[:, :4], "labels": own[:, 4].long(), "scores": own[:, 5]} for own in found],
            [{"boxes": own[:, :4], "labels": own[:, 4].long(), "iscrowd": own[:, 5].long()} for own in truths],
            # Its defaults are rounded to float32, which moves a result by up to half a point from the COCO tools'.
            iou_thresholds=THRESHOLDS.tolist(),
            rec_thresholds=RECALLS.tolist(),
        )
        names = {"map": "map", "ap50": "map_50", "ap75": "map_75", "recall": "mar_100"}
        nothing = 0.0 if any((own[:, 5] == 0).any() for own in truths) else np.nan  # torchmetrics gives -1 for both
        ours = {name: value if (value := figures[key].item()) >= 0 else nothing for name, key in names.items()}
        matches = Matches(found, truths, len(self.classes))
        curves, support = matches.precisions(np.arange(len(found))), matches.support.sum(axis=0).tolist()
        for name, curve, count in zip(self.classes, curves, support, strict=True):
            ours |= {f"ap_{name}": float(curve.mean()), f"support_{name}": count}
        return {"score": float(np.nan_to_num(ours["map"])), **ours}

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        matches = Matches(*_unpacked(outputs, targets), len(self.classes))
        return {"map": matches.average_precision, "ap50": partial(matches.average_precision, thresholds=1)}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        matches = Matches(*_unpacked(outputs, targets), len(self.classes))
        curves, support = matches.precisions(np.arange(len(outputs))), matches.support.sum(axis=0).tolist()
        rows: list[list[Any]] = [
            [name, *((float(curve.mean()), float(curve[0].mean())) if count else (None, None)), count]
            for name, curve, count in zip(self.classes, curves, support, strict=True)
        ]
        present = {name: curve[0] for name, curve, count in zip(self.classes, curves, support, strict=True) if count}
        if len(present) > MOST_CLASSES_AT_A_GLANCE // 4:
            present = {"mean of the classes": np.mean(list(present.values()), axis=0)}
        series = [Series(name, RECALLS.tolist(), curve.tolist()) for name, curve in present.items()]
        return {
            "classes": Table("By class", ["class", "ap", "ap50", "boxes"], rows),
            "precision_against_recall": Chart(
                "Precision against recall", "recall", "precision", series, note="At IoU 0.5."
            ),
        }

    def _tallies(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For each row: its true boxes, and the sure boxes that are right and wrong."""
        tallies = []
        for found, truth in zip(*_unpacked(outputs, targets), strict=True):
            verdicts = match(found[found[:, 5] >= SURE], truth)[:, 0]
            tallies.append([int((truth[:, 5] == 0).sum()), (verdicts == RIGHT).sum(), (verdicts == WRONG).sum()])
        return torch.tensor(tallies)

    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        true, right, wrong = self._tallies(outputs, targets).T
        return (true - right + wrong).float()

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        tallies = self._tallies(outputs, targets).tolist()
        return [(f"boxes: {true}", f"{right} of them, and {wrong} false") for true, right, wrong in tallies]

    def overlays(self, image: Tensor, target: Tensor, outputs: Tensor | None = None) -> list[Tensor]:
        shown = [_real(target)]
        if outputs is not None:
            shown.append((found := fcos.detections(outputs))[found[:, 5] >= SURE])
        colours, line = class_colours(len(self.classes)), max(1, round(max(image.shape) / 200))
        return [
            draw_bounding_boxes(
                image, own[:, :4], colors=[tuple(colours[int(i)].tolist()) for i in own[:, 4]], width=line
            )
            if len(own)
            else image
            for own in shown
        ]

    def with_mirrored(self, outputs: Tensor, mirrored: Tensor) -> Tensor:
        """Both sets of candidates, of which the suppression keeps the better."""
        boxes, width = mirrored[..., fcos.BOX], fcos.input_size(outputs[0])[0]
        back = mirrored.clone()
        back[..., fcos.BOX] = torch.stack(
            [width - boxes[..., 2], boxes[..., 1], width - boxes[..., 0], boxes[..., 3]], -1
        )
        return torch.cat([outputs, back], dim=1)

    def on_photo(self, outputs: Tensor, view: View, size: Size) -> list[dict[str, Any]]:
        found = fcos.detections(outputs).double().numpy()
        boxes = move_boxes(found[:, :4] / fcos.input_size(outputs).repeat(2).numpy(), np.linalg.inv(view.matrix))
        boxes = clip_boxes(boxes) * (size[::-1] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        return [
            {"class": self.classes[int(index)], "score": round(score, 5), "bbox": box}
            for box, (index, score) in zip(boxes.round(2).tolist(), found[:, 4:].tolist(), strict=True)
            if min(box[2:]) > 0
        ]

    def saving(self, stem: Path) -> AbstractContextManager[SaveCell]:
        path = stem.with_name(f"{stem.name}.json")
        require(
            str(path.absolute()) not in self.annotations, f"{path} holds this run's boxes. Choose another --output."
        )
        return coco_writer(path, self.classes, self.category_ids)

    def exported(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs[..., fcos.BOX], fcos.class_scores(outputs)], dim=2)

    def export_metadata(self) -> dict[str, Any]:
        return {"classes": self.classes, "least_score": fcos.LEAST_SCORE, "suppress_above_iou": fcos.SAME_BOX}


def _file_for(photo: str, paths: Sequence[str], read: Callable[[str], Coco]) -> str:
    """The file that names the photo most fully, or "" if none lists it."""
    found = {path: read(path).matches(photo) for path in paths}
    most = max((steps for steps, _ in found.values()), default=0)
    best = {path: images[0] for path, (steps, images) in found.items() if steps == most > 0}
    first, *others = best or [""]
    for other in others:
        require(
            read(first).named_boxes(best[first]) == read(other).named_boxes(best[other]),
            f"{first} and {other} give {photo} different boxes. Merge the files, or keep one. "
            "If they mean different photos, give each `file_name` its folder.",
        )
    return first


def _box_fault(boxes: np.ndarray, size: Sequence[int]) -> str | None:
    corners, limits = boxes[:, :4], np.array(size[::-1])
    if not np.isfinite(corners).all() or (corners[:, 2:] < corners[:, :2]).any():
        return "a box of negative or unknown size"
    if len(corners) and corners.max() <= 1 < limits.min():
        return "boxes in fractions of the photo"
    # Tools let a box run a little over the edge.
    outside = (corners[:, :2] > limits) | (corners[:, 2:] < 0) | (corners[:, 2:] > 1.25 * limits)
    return f"a box far outside the {limits[0]}×{limits[1]} pixels" if outside.any() else None


def _load(everything: np.ndarray, starts: np.ndarray, most: int, row: int, view: View | None, size: Size) -> Tensor:
    if view is None:
        return torch.zeros(most, 6)
    boxes = everything[starts[row] : starts[row + 1]]
    whole = move_boxes(clip_boxes(boxes[:, :4]), view.matrix)
    left = clip_boxes(move_boxes(clip_boxes(boxes[:, :4], view.window), view.matrix))
    in_window, before, after = (
        (own[:, 2:] - own[:, :2]).prod(axis=1) for own in (clip_boxes(boxes[:, :4], view.window), whole, left)
    )
    kept = (in_window > 0) & (after > LEAST_VISIBLE * before)
    target = np.full((most, 6), NO_BOX, np.float32)
    target[: kept.sum()] = np.hstack([left * (size[::-1] * 2), boxes[:, 4:]])[kept]
    return torch.from_numpy(target)


def _real(boxes: Tensor) -> Tensor:
    return boxes[boxes[:, 4] != NO_BOX]


def _unpacked(outputs: Tensor, targets: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Each summarised row's found and true boxes."""
    return [_real(own.view(-1, 6)) for own in outputs[:, 1:]], [_real(own) for own in targets]
