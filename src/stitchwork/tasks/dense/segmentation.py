"""A class for each pixel."""

from collections.abc import Sequence
from itertools import count, islice
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from stitchwork.errors import abridge, require
from stitchwork.images.view import View
from stitchwork.tasks.base import Size
from stitchwork.tasks.classification import Name, class_names
from stitchwork.tasks.confusion import confusion_exhibit
from stitchwork.tasks.dense import mask_values as masks
from stitchwork.tasks.dense.base import Label
from stitchwork.tasks.dense.colours import Colour, class_colours, with_legend
from stitchwork.tasks.dense.decoder import resized
from stitchwork.tasks.dense.pixel_files import Pixels, as_npy, as_png, opaque
from stitchwork.tasks.dense.pixelwise import PixelTask
from stitchwork.tasks.exhibits import Exhibit, Matrix, Table

MOST_CLASSES_IN_CONFUSION = 48  # each scored row keeps a matrix


class Segmentation(PixelTask):
    """Each pixel has one of several classes, given by a mask. Targets count classes from 1."""

    headline = with_intervals = ("miou", "pixel_accuracy")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"classes": Table, "confusion": Matrix}
    inspect = staticmethod(masks.inspect_mask)

    def __init__(
        self,
        classes: list[Name] | None = None,
        values: list[int | str] | None = None,
        ignore: int | str | list[int | str] | None = None,
        soft: bool | None = None,
        palette: Literal["index", "colour"] | None = None,
        dice: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            classes: The class names, in the order of their values. Default: the values themselves.
            values: Each class's number or colour, such as "#ff0000", in the masks. Default: those of the training rows.
            ignore: The mask value or values to leave out. Default: 255, 65535 and negatives beside class indices.
            soft: Give each pixel the nearest of `values`, for soft or compressed edges. Default: from the masks.
            palette: What counts in a palette PNG. Default: the index, if it has the same colour in all files.
            dice: The weight of the Dice loss beside cross-entropy. It gives small classes the say of large ones.
        """
        super().__init__(**kwargs)
        require(dice >= 0, f"dice cannot be negative, but is {dice}.")
        self.classes = class_names(classes)
        self.values, self.ignore = values or [], ignore
        self.soft, self.palette, self.dice = soft, palette, dice
        listed = self._values() + self._ignored()
        require(len(set(listed)) == len(listed), "`values` and `ignore` name a value twice.")

    def _values(self) -> list[int]:
        return list(map(masks.parse_value, self.values))

    def _ignored(self) -> list[int]:
        listed = self.ignore if isinstance(self.ignore, list) else [] if self.ignore is None else [self.ignore]
        return list(map(masks.parse_value, listed))

    def learn(self, labels: list[Label]) -> None:
        contents = [label.contents for label in labels]
        as_colours = any(isinstance(value, str) and "#" in value for value in [*self.values, str(self.ignore)])
        self.palette = self.palette or (
            "index" if not as_colours and masks.palette_holds_indices(contents) else "colour"
        )
        by_index = self.palette == "index"
        found = masks.totals(contents, by_index)
        marks = [value for value in masks.marks_of_void(found.index.tolist()) if value not in self._values()]
        found = found.drop(marks if self.ignore is None else self._ignored(), errors="ignore")
        require(len(found), "Every pixel of the training masks is ignored.")
        lossy = any(own["lossy"] for own in contents)
        self.soft = masks.are_soft(found, lossy) if self.soft is None else self.soft
        values = self._values() or (masks.soft_classes(found, lossy) if self.soft else found.index.tolist())
        if self.ignore is None:
            unlisted = masks.WHITE not in self._values() and not self.soft
            void = unlisted and masks.white_is_void(contents, found.index.tolist(), by_index)
            self.ignore = [*marks, masks.WHITE] if void else [*marks]
        values = [value for value in values if value not in self._ignored()]
        indices = list(islice((index for index in count() if index not in self._ignored()), len(self.classes)))
        if not self.values and set(values) <= set(indices):  # some of the named classes may be in no training mask
            values = indices
        self.values = masks.show_values(values)
        listed = abridge(list(map(str, self.values)), ", ")
        require(len(values) > 1, f"The training masks hold only the value {listed}. It takes two classes or more.")
        require(len(values) <= masks.MOST_CLASSES, f"The masks hold {len(values):,} values. Are they photos?")
        self.classes = self.classes or list(map(str, self.values))
        require(
            len(self.classes) == len(values),
            f"classes names {len(self.classes)}, but the masks have {len(values)} values: {listed}. "
            "Name each, list the classes' own in `values`, or leave some out with `ignore`.",
        )

    def _numbers(self, values: Sequence[int] | np.ndarray) -> np.ndarray:
        """Each value's class counted from 1, with 0 for an ignored value and -1 for an unknown one."""
        known, classes = self._values() + self._ignored(), len(self.values)
        place_of = {value: place for place, value in enumerate(known)}
        values = masks.nearest(np.asarray(values), known) if self.soft else np.asarray(values)
        places = np.array([place_of.get(value, -1) for value in values.tolist()], int)
        return np.where(places < 0, -1, np.where(places < classes, places + 1, 0))

    def fault(self, label: Label) -> str | None:
        if label.contents["lossy"] and not self.soft:
            return "has lossy compression, which changes values. Save it as PNG, or set `soft: true`."
        values = np.array(masks.values_in(label.contents, self.palette == "index"))
        if unknown := list(map(str, masks.show_values(values[self._numbers(values) < 0].tolist()))):
            return f"holds {abridge(unknown, ', ')}, which is no class of training. Add it to `values` or `ignore`."
        return None

    def classes_in(self, label: Label) -> list[str]:
        numbers = self._numbers(masks.values_in(label.contents, self.palette == "index"))
        return [self.classes[number - 1] for number in np.unique(numbers[numbers > 0])]

    def blank(self, size: Size) -> np.ndarray:
        return np.zeros(size, np.int16)

    def target(self, pixels: Pixels, view: View, size: Size) -> np.ndarray:
        sampled, inside = view.sample(opaque(pixels.values), size)
        places, values = pd.factorize(masks.as_values(sampled).ravel())
        if pixels.palette is not None and self.palette == "colour":
            values = masks.pack(pixels.palette[values])
        return self._numbers(values).clip(0).astype(np.int16)[places].reshape(size) * inside

    @property
    def outputs(self) -> list[str]:
        return self.classes

    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # Row by row, so that the classes at every pixel stay in the processor's cache.
        return torch.stack(
            [self._row_loss(own, target) for own, target in zip(outputs.contiguous(), targets, strict=True)]
        )

    def _row_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Cross-entropy, plus the soft Dice loss (Milletari et al., 2016) over the classes that the mask holds."""
        log_probabilities = resized(outputs[None], target.shape)[0].flatten(1).log_softmax(dim=0)
        numbers = target.flatten().long()
        known = (numbers > 0).to(outputs.dtype)
        right = log_probabilities.gather(0, (numbers - 1).clamp_min(0)[None])[0]
        loss = -(right @ known) / known.sum()
        if not self.dice:
            return loss
        support = numbers.bincount(minlength=len(outputs) + 1)[1:]
        overlap = right.new_zeros(len(outputs) + 1).scatter_add(0, numbers, right.exp())[1:]
        dice = (2 * overlap + 1) / (log_probabilities.exp() @ known + support + 1)
        return loss + self.dice * (1 - dice[support > 0].mean())

    def as_target(self, outputs: Tensor) -> Tensor:
        return outputs.max(dim=0).indices + 1  # several times quicker than argmax on a CPU

    def sums(self, outputs: Tensor, target: Tensor) -> Tensor:
        """By class, the right, predicted and true pixels and whether there are any; then the confusion matrix."""
        side = len(self.classes) + 1
        pairs = target.long() * side + self.as_target(outputs)
        confusion = pairs.flatten().bincount(minlength=side**2).view(side, side)[1:, 1:]
        support = confusion.sum(dim=1)
        whole = [confusion.flatten()] * (len(self.classes) <= MOST_CLASSES_IN_CONFUSION)
        return torch.cat([confusion.diagonal(), confusion.sum(dim=0), support, support > 0, *whole])

    def _counts(self, sums: np.ndarray) -> np.ndarray:
        """The right, predicted and true pixels of each class."""
        return sums[: 3 * len(self.classes)].reshape(3, -1)

    def _ious(self, sums: np.ndarray) -> np.ndarray:
        """NaN for a class that no label holds."""
        right, predicted, support = self._counts(sums)
        return np.where(support > 0, right / (predicted + support - right).clip(1), np.nan)

    def figures(self, sums: np.ndarray) -> dict[str, float]:
        (right, _, support), iou = self._counts(sums), self._ious(sums)
        miou = float(iou[support > 0].sum() / (support > 0).sum())
        by_class = {f"iou_{name}": value for name, value in zip(self.classes, iou.tolist(), strict=True)}
        photos = sums[3 * len(self.classes) :].astype(int).tolist()
        by_class |= {f"support_{name}": own for name, own in zip(self.classes, photos, strict=False)}
        return {"score": miou, "miou": miou, "pixel_accuracy": float(right.sum() / support.sum()), **by_class}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        sums, classes = outputs[:, 1:].double().sum(dim=0).numpy(), len(self.classes)
        right, predicted, support = self._counts(sums)
        with np.errstate(invalid="ignore"):
            columns = np.column_stack([self._ious(sums), right / predicted, right / support, support / support.sum()])
        rows = [[name, *own] for name, own in zip(self.classes, columns.tolist(), strict=True)]
        shown: dict[str, Exhibit] = {
            "classes": Table("By class", ["class", "iou", "precision", "recall", "share"], rows)
        }
        if classes <= MOST_CLASSES_IN_CONFUSION:
            shown["confusion"] = confusion_exhibit(self.classes, sums[4 * classes :].reshape(classes, -1).astype(int))
        return shown

    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return torch.tensor([1 - self.figures_of(row[None])["miou"] for row in outputs])

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        captions = []
        for row in outputs:
            right, predicted, support = self._counts(row[1:].numpy())
            worst = np.nan_to_num(self._ious(row[1:].numpy()), nan=np.inf).argmin()
            truth = f"{support[worst]:,.0f} pixels of class {self.classes[worst]}"
            found = f"{right[worst]:,.0f} of them, and {predicted[worst] - right[worst]:,.0f} false"
            captions.append((truth, f"{found} (mIoU {self.figures_of(row[None])['miou']:.2f})"))
        return captions

    def _class_colours(self) -> list[Colour]:
        """The masks' own, if they have any."""
        values = np.array(self._values())
        if values.max() < masks.COLOUR:
            return class_colours(len(values))
        return list(map(tuple, masks.unpack(values).tolist()))

    def colours(self, target: Tensor, truth: Tensor) -> Tensor:
        return torch.tensor(self._class_colours())[target.long() - 1].permute(2, 0, 1)

    def overlays(self, image: Tensor, target: Tensor, outputs: Tensor | None = None) -> list[Tensor]:
        drawn = [target[target > 0].long(), *([] if outputs is None else [self.as_target(outputs).flatten()])]
        pictures = super().overlays(image, target, outputs)
        return with_legend(pictures, torch.cat(drawn) - 1, self.classes, self._class_colours())

    def as_label(self, target: np.ndarray) -> np.ndarray:
        """The masks' own values. What the network did not see is ignored, or else of the first class."""
        values = np.array([(self._ignored() or self._values())[0], *self._values()])
        if values[0] < 0 <= values[1:].min():  # which no PNG holds
            values[0] = masks.WHITE if values.max() < masks.WHITE else masks.DEEP_WHITE
        if values.max() >= masks.COLOUR:
            return masks.unpack(values).astype(np.uint8)[target]
        return values.astype(np.int32 if values.min() < 0 else np.min_scalar_type(values.max()))[target]

    def pack(self, prediction: np.ndarray) -> tuple[str, bytes]:
        return as_png(prediction) if prediction.itemsize <= 2 else as_npy(prediction)

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)

    def export_metadata(self) -> dict[str, Any]:
        return {"classes": self.classes, "values": self.values}
