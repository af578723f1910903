"""Augmentation that says where it has moved the photo, so that labels on the photo can follow."""

from functools import partial
from typing import Any

from torch import Tensor
from torchvision.transforms import v2

from stitchwork.images.view import MIRRORED, UPSIDE_DOWN, View

MOVING_OPERATIONS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
FLIPS = {v2.RandomHorizontalFlip: MIRRORED, v2.RandomVerticalFlip: UPSIDE_DOWN}


def augment_tracked(steps: v2.Compose, image: Tensor) -> tuple[Tensor, View]:
    """Runs what `Augment.build` gave with `policies_move=False`."""
    view = View()
    for step in steps.transforms:
        height, width = image.shape[1:]
        if isinstance(step, v2.RandomResizedCrop):
            box = step.make_params([image])
            image = step.transform(image, box)
            right, bottom = box["left"] + box["width"], box["top"] + box["height"]
            view = view.then(View.of_box(box["left"] / width, box["top"] / height, right / width, bottom / height))
        elif isinstance(step, v2.RandomRotation):
            turn = step.make_params([image])
            image, view = step.transform(image, turn), view.then(View.rotated(turn["angle"], (height, width)))
        else:
            before, image = image, step(image)
            if type(step) in FLIPS and image is not before:
                view = view.then(View.oriented(FLIPS[type(step)]))
    return image, view


def stop_moves(policy: v2.Transform) -> None:
    """Leave a policy its colour operations alone. AugMix blends differently moved copies, which no label could fit."""
    policy._apply_image_or_video_transform = partial(_unless_moving, policy)


def _unless_moving(policy: Any, image: Tensor, operation: str, *args: Any, **kwargs: Any) -> Tensor:
    if operation in MOVING_OPERATIONS:
        return image
    return type(policy)._apply_image_or_video_transform(policy, image, operation, *args, **kwargs)
