"""The photos that a model gets wrong."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from stitchwork.data.dataset import Photos
from stitchwork.models import MultiTaskModel
from stitchwork.models.scoring import Scored
from stitchwork.reports.gradcam import grad_cam
from stitchwork.tasks import Task

MISTAKES_PER_TASK = 8
MOST_SUSPECTS = 12
THUMBNAIL, OVERLAY = (256, 256), (384, 384)


@dataclass
class Mistake:
    name: str
    labels: list[tuple[str, str, str]]  # task, true, predicted
    photo: str  # this and `heat` are JPEGs in base64
    heat: str | None = None
    overlays: list[str] = field(default_factory=list)  # the true and the predicted label, drawn on the photo


class Gallery:
    """Shows photos as the network saw them."""

    def __init__(self, model: MultiTaskModel, photos: Photos, names: Sequence[str]) -> None:
        self.model, self.photos, self.names = model, photos, names

    def worst(self, task: Task, scored: Scored) -> list[Mistake]:
        """A task's most confident mistakes, each with its Grad-CAM or with its labels drawn on it."""
        badness = task.mistakes(scored.outputs, scored.targets)
        chosen = badness.argsort(descending=True, stable=True)[: min(MISTAKES_PER_TASK, int((badness > 0).sum()))]
        if not len(chosen):
            return []
        rows, outputs, targets = (column[chosen] for column in scored)
        images = torch.stack([self._load(row) for row in rows.tolist()])
        mistakes = [
            Mistake(self.names[row], [(task.name, *caption)], _thumbnail(image))
            for row, caption, image in zip(rows.tolist(), task.captions(outputs, targets), images, strict=True)
        ]
        if task.reads_maps:
            index = self.model.spec.tasks.index(task)
            truths, found = self.photos.targets_of(index, rows.numpy()), self.model.infer(images)[index]
            for mistake, *shown in zip(mistakes, images, truths, found, strict=True):
                mistake.overlays = [_thumbnail(own, OVERLAY) for own in task.overlays(*shown)]
        else:
            heat = grad_cam(self.model, images, lambda found: task.evidence(found[task.name], targets.float()))
            for mistake, image, own in zip(mistakes, images, [] if heat is None else heat, strict=False):
                mistake.heat = _thumbnail(_overlay(image, own))
        return mistakes

    def suspects(self, by_task: Sequence[Scored]) -> list[Mistake]:
        """The photos that most tasks get wrong, and two at least. Among equals, the worse mistakes come first."""
        tasks = self.model.spec.tasks
        ranks = np.zeros((len(tasks), len(self.names)))  # 0 where right, and up to 1 for a task's worst
        for own, task, (rows, outputs, targets) in zip(ranks, tasks, by_task, strict=True):
            if len(rows):
                badness = task.mistakes(outputs, targets)
                wrong = rows[badness > 0][badness[badness > 0].argsort(stable=True)].numpy()
                own[wrong] = np.arange(1, len(wrong) + 1) / max(len(wrong), 1)
        tasks_wrong = np.count_nonzero(ranks, axis=0)
        order = np.lexsort((-ranks.sum(axis=0), -tasks_wrong))[:MOST_SUSPECTS]
        suspects = []
        for row in order[tasks_wrong[order] > 1].tolist():
            labels = [
                (task.name, *task.captions(outputs[rows == row], targets[rows == row])[0])
                for task, (rows, outputs, targets), rank in zip(tasks, by_task, ranks[:, row], strict=True)
                if rank
            ]
            suspects.append(Mistake(self.names[row], labels, _thumbnail(self._load(row))))
        return suspects

    def _load(self, row: int) -> Tensor:
        return self.photos.preprocessing.load(self.photos.paths[row].as_py())


def _overlay(image: Tensor, heat: Tensor) -> Tensor:
    colours = torch.from_numpy(255 * colormaps["inferno"](heat.numpy())[..., :3]).permute(2, 0, 1)
    return (0.45 * image.float().mean(dim=0) + 0.55 * colours).to(torch.uint8)


def _thumbnail(pixels: Tensor, size: tuple[int, int] = THUMBNAIL) -> str:
    image = to_pil_image(pixels)
    image.thumbnail(size)
    image.save(content := io.BytesIO(), "jpeg", quality=85)
    return base64.b64encode(content.getvalue()).decode()


def open_thumbnail(encoded: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(encoded)))
