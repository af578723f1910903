"""Choosing the maps inside a backbone that dense heads read."""

import math
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from torch import Tensor

from stitchwork.tasks.base import Size
from stitchwork.tasks.dense.decoder import STRIDES

T = TypeVar("T")
MOST_EXTRA_TOKENS = 8


@dataclass(frozen=True)
class Tap:
    """One of the maps that the last stage hands on beside the pooled features."""

    slot: int
    channels: int
    channel_axis: int
    grid: Size

    def read(self, state: tuple[Tensor, ...]) -> Tensor:
        """Shaped (rows, channels, height, width), without any class or register tokens."""
        values = state[self.slot]
        if values.ndim == 3:
            values = values[:, -math.prod(self.grid) :].unflatten(1, self.grid)
        return values if self.channel_axis == 1 else values.permute(0, 3, 1, 2)


def token_grid(tokens: int, size: tuple[int, ...]) -> Size:
    grids = ((size[0] // patch, size[1] // patch) for patch in count(1))
    return next(grid for grid in grids if math.prod(grid) <= tokens)


def grid_of(shape: tuple[int, ...], channel_axis: int, size: tuple[int, ...]) -> Size | None:
    """The height and width of a map or of tokens. None for anything else, and for what is already pooled."""
    if len(shape) == 3:
        grid = token_grid(shape[1], size)
        return grid if 1 < math.prod(grid) >= shape[1] - MOST_EXTRA_TOKENS else None
    if len(shape) != 4:
        return None
    height, width = shape[2:] if channel_axis == 1 else shape[1:3]
    return (height, width) if height * width > 1 else None


def choose_maps(grids: dict[T, Size], size: tuple[int, ...]) -> list[T]:
    """One for each of the decoders' strides, from maps in running order: the last at about that stride.

    A plain transformer has one stride throughout, and gives maps from evenly spaced depths instead.
    """
    maps, last_of_grid = list(grids), {grid: own for own, grid in grids.items()}
    if len(last_of_grid) == 1:
        return [maps[math.ceil(len(maps) * level / len(STRIDES)) - 1] for level in range(1, len(STRIDES) + 1)]

    def nearest(stride: int) -> T:
        return last_of_grid[min(last_of_grid, key=lambda g: abs(math.log(math.prod(g) * stride**2 / math.prod(size))))]

    return [*map(nearest, STRIDES[:-1]), maps[-1]] if maps else []
