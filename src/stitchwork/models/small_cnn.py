"""A small convolutional backbone to train from scratch. Importing this module registers it with timm."""

from typing import Any

from timm.models import generate_default_cfgs, register_model
from torch import Tensor, nn

from stitchwork.errors import require
from stitchwork.models.own_backbones import build_own

LARGEST = {"kernel_size": 15, "width": 256, "depth": 8, "dense": 8192}
MOST_DOUBLINGS = 3

default_cfgs = generate_default_cfgs({"small_cnn.untrained": {"input_size": (3, 64, 64), "num_classes": 0}})


class Block(nn.Module):
    """Halves the height and width, down to one pixel."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.pool = nn.MaxPool2d(2, ceil_mode=True)

    def forward(self, maps: Tensor) -> Tensor:
        return self.pool(self.norm(self.conv(maps))).relu()


class SmallCnn(nn.Module):
    """`depth` blocks, whose channels start at `width` and double; the mean over the image; then one dense layer."""

    def __init__(self, kernel_size: int = 3, width: int = 16, depth: int = 4, dense: int = 128) -> None:
        super().__init__()
        for (key, largest), value in zip(LARGEST.items(), (kernel_size, width, depth, dense), strict=True):
            require(
                type(value) is int and 1 <= value <= largest,
                f"backbone_args: {key} must be a whole number from 1 to {largest}, but is {value!r}.",
            )
        channels = [3, *(width * 2 ** min(block, MOST_DOUBLINGS) for block in range(depth))]
        self.blocks = nn.Sequential(*(Block(channels[i], channels[i + 1], kernel_size) for i in range(depth)))
        self.dense = nn.Linear(channels[-1], dense)

    def forward(self, images: Tensor) -> Tensor:
        return self.dense(self.blocks(images).mean((2, 3))).relu()


@register_model
def small_cnn(pretrained: bool = False, **options: Any) -> nn.Module:
    return build_own(SmallCnn, "small_cnn", pretrained, options)
