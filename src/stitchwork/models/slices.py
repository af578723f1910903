"""Inference in slices that fit a core's cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stitchwork.models.cpu_kernels import quick_kernels
from stitchwork.threads import in_threads

SLICE_PIXELS = 8 * 224 * 224


def infer_in_slices(
    function: Callable[[Tensor], Sequence[Tensor]], images: Tensor, autocast: torch.dtype | None = None
) -> list[Tensor]:
    """`function(images)` without gradients, where it treats rows independently. On a CPU, slices run side by side."""
    device = images.device

    def run(part: Tensor) -> Sequence[Tensor]:
        with torch.no_grad(), torch.autocast(device.type, autocast, enabled=bool(autocast)), quick_kernels(device):
            return function(part)

    if device.type != "cpu":
        return list(run(images))
    parts = images.split(max(SLICE_PIXELS // images[0, 0].numel(), 1))
    return [torch.cat(column) for column in zip(*in_threads(run, parts), strict=True)]
