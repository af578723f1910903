"""Light decoders over a backbone's maps. They normalise each photo by itself, so rows never affect each other."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from stitchwork.errors import require

STRIDES = (4, 8, 16, 32)
GROUPS = 8


def check_width(width: int) -> None:
    require(width > 0 and width % GROUPS == 0, f"width must be a multiple of {GROUPS}, but is {width}.")


def level_sizes(size: tuple[int, int]) -> list[tuple[int, int]]:
    return [(-(-size[0] // stride), -(-size[1] // stride)) for stride in STRIDES]


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if tuple(maps.shape[2:]) == tuple(size) else interpolate(maps, tuple(size), mode="bilinear")


def _convolution(inputs: int, outputs: int, side: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False), nn.GroupNorm(GROUPS, outputs)]


class Pyramid(nn.Module):
    """A top-down feature pyramid (Lin et al., 2017), refined at each level before it passes to the next."""

    def __init__(self, channels: Sequence[int], size: tuple[int, int], width: int) -> None:
        super().__init__()
        self.sizes = level_sizes(size)
        self.laterals = nn.ModuleList(nn.Sequential(*_convolution(own, width, 1)) for own in channels)
        self.blocks = nn.ModuleList(
            nn.Sequential(*_convolution(width, width, 3), nn.ReLU(inplace=True)) for _ in channels
        )

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """One map for each of `STRIDES` in, and one out."""
        levels: list[Tensor] = []
        for own, size, lateral, block in reversed(list(zip(maps, self.sizes, self.laterals, self.blocks, strict=True))):
            level = resized(lateral(own), size)
            levels.append(block(level + resized(levels[-1], size) if levels else level))
        return levels[::-1]


class PixelDecoder(nn.Module):
    """Gives `outputs` numbers for each cell of the finest level."""

    def __init__(self, channels: Sequence[int], size: tuple[int, int], width: int, outputs: int) -> None:
        super().__init__()
        self.pyramid = Pyramid(channels, size, width)
        self.last = nn.Conv2d(width, outputs, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        finest = self.pyramid(maps)[0]
        with torch.autocast(finest.device.type, enabled=False):  # bf16 would round a depth to three digits
            return self.last(finest.to(self.last.weight.dtype))
