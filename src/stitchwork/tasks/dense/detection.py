"""Boxes around objects."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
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
from stitchwork.tasks.classification import Name, class_names
from stitchwork.tasks.dense import fcos
from stitchwork.tasks.dense.base import DenseTask, Label, Load, label_cells
from stitchwork.tasks.dense.box_labels import NO_BOX, box_loader, coco_files, read_labels, real_boxes
from stitchwork.tasks.dense.box_matching import Matches
from stitchwork.tasks.dense.box_scores import box_exhibits, box_metrics, box_tallies
from stitchwork.tasks.dense.coco import SURE, coco_writer, read_coco
from stitchwork.tasks.dense.colours import class_colours, with_legend
from stitchwork.tasks.dense.decoder import check_width
from stitchwork.tasks.exhibits import Chart, Exhibit, Table


class Detection(DenseTask):
    """Each photo has any number of boxes, given as COCO JSON."""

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
        check_width(width)
        require(boxes_per_photo is None or boxes_per_photo > 0, "boxes_per_photo must be above 0.")
        listed = [annotations] if isinstance(annotations, str) else annotations or []
        self.annotations = [str(Path(path).absolute()) for path in listed]  # so that a checkpoint finds them anywhere
        self.classes, self.category_ids = class_names(classes), category_ids or []
        self.ignore = names_from_config(ignore or [])
        self.boxes_per_photo, self.width = boxes_per_photo, width

    def source_columns(self) -> list[str]:
        return [] if self.annotations else super().source_columns()

    def with_files(self, cells: pd.DataFrame, files: Files) -> pd.DataFrame:
        return label_cells(coco_files(files, self.column or self.name, self.annotations), files.photos)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        require((cells["label"] != "").any(), "No `file_name` in the COCO files is that of a photo in the table.")
        return super().strata(cells)

    def labels(self, cells: pd.DataFrame) -> list[Label]:
        return read_labels(cells, self.drawn_on)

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
        if unknown:
            return f"has boxes of {min(unknown)!r}, which no training file lists. Rename it or add it to `ignore`."
        return None

    def classes_in(self, label: Label) -> list[str]:
        return [name for name in dict.fromkeys(label.contents["names"]) if name in self.classes]

    def loader(self, cells: pd.DataFrame) -> Load:
        return box_loader(len(cells), *self.known(cells), self.classes)

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def decoder(self, channels: Sequence[int], size: Size) -> nn.Module:
        return fcos.BoxDecoder(channels, size, self.width, len(self.classes))

    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # FCOS divides by the batch's points on boxes. Their usual number keeps each row's loss its own.
        losses = []
        for own, target in zip(outputs, targets.to(outputs.dtype), strict=True):
            boxes = real_boxes(target)
            single, crowds = boxes[boxes[:, 5] == 0], boxes[boxes[:, 5] != 0]
            losses.append(fcos.summed_loss(own, single[:, :4], single[:, 4].long(), crowds[:, :4]))
        return torch.stack(losses) / (fcos.POINTS_PER_BOX * (self.boxes_per_photo or 1))

    def summarise(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        found = outputs.new_full((len(outputs), fcos.MOST_BOXES, 6), NO_BOX)
        for row, boxes in zip(found, map(fcos.detections, outputs), strict=True):
            row[: len(boxes)] = boxes
        return torch.column_stack([self.loss(outputs, targets), found.flatten(1)]).float(), targets.float()

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        return box_metrics(*_unpacked(outputs, targets), self.classes)

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        matches = Matches(*_unpacked(outputs, targets), len(self.classes))
        return {"map": matches.average_precision, "ap50": partial(matches.average_precision, thresholds=1)}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        return box_exhibits(*_unpacked(outputs, targets), self.classes)

    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        true, right, wrong = box_tallies(*_unpacked(outputs, targets)).T
        return (true - right + wrong).float()

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        tallies = box_tallies(*_unpacked(outputs, targets)).tolist()
        return [(f"boxes: {true}", f"{right} of them, and {wrong} false") for true, right, wrong in tallies]

    def overlays(self, image: Tensor, target: Tensor, outputs: Tensor | None = None) -> list[Tensor]:
        shown = [real_boxes(target)]
        if outputs is not None:
            shown.append((found := fcos.detections(outputs))[found[:, 5] >= SURE])
        colours, line = class_colours(len(self.classes)), max(1, round(max(image.shape) / 200))
        pictures = [
            draw_bounding_boxes(image, own[:, :4], colors=[colours[int(index)] for index in own[:, 4]], width=line)
            if len(own)
            else image
            for own in shown
        ]
        if len(self.classes) == 1:
            return pictures
        return with_legend(pictures, torch.cat(shown)[:, 4].long(), self.classes, colours)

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


def _unpacked(outputs: Tensor, targets: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Each summarised row's found and true boxes."""
    return [real_boxes(own.view(-1, 6)) for own in outputs[:, 1:]], [real_boxes(own) for own in targets]
