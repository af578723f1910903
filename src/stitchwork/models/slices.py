"""Inference in slices that fit a core's cache."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stitchwork.models.cpu_kernels import quick_kernels
from stitchwork.threads import MOST_THREADS, in_threads

SLICE_PIXELS = 8 * 224 * 224


def slice_count(rows: int, pixels: int, cores: int) -> int:
    """The fewest that fit, and then enough that no thread idles in the last round. A single one gets all cores."""
    fewest, threads = math.ceil(rows / max(SLICE_PIXELS // pixels, 1)), min(cores, MOST_THREADS)
    return 1 if fewest == 1 else min(math.ceil(fewest / threads) * threads, rows)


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
    parts = images.tensor_split(slice_count(len(images), images[0, 0].numel(), torch.get_num_threads()))
    return [torch.cat(column) for column in zip(*in_threads(run, parts), strict=True)]
