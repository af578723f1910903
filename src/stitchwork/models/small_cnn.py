"""A small convolutional backbone to train from scratch. Importing this module registers it with timm."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn

from stitchwork.errors import require, suggest

LARGEST = {"kernel_size": 15, "width": 256, "depth": 8, "dense": 8192}
MOST_DOUBLINGS = 3
TIMM_OPTIONS = ("num_classes", "in_chans", "drop_rate")  # there is no classifier, and the heads bring the dropout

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
        channels = [3, *(width * 2 ** min(block, MOST_DOUBLINGS) for block in range(depth))]
        self.blocks = nn.Sequential(*(Block(channels[i], channels[i + 1], kernel_size) for i in range(depth)))
        self.dense = nn.Linear(channels[-1], dense)

    def forward(self, images: Tensor) -> Tensor:
        return self.dense(self.blocks(images).mean((2, 3))).relu()


@register_model
def small_cnn(pretrained: bool = False, **options: Any) -> nn.Module:
    require("drop_path_rate" not in options, "drop_path: small_cnn has no stochastic depth. Use `dropout`.")
    for key, value in options.items():
        if key in (*TIMM_OPTIONS, "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir"):
            continue
        remedy = "Set `dropout` beside `backbone_args`." if key == "dropout" else suggest(key, LARGEST)
        require(key in LARGEST, f"backbone_args: small_cnn has no {key!r}. {remedy}")
        require(
            type(value) is int and 1 <= value <= LARGEST[key],
            f"backbone_args: {key} must be a whole number from 1 to {LARGEST[key]}, but is {value!r}.",
        )
    return build_model_with_cfg(SmallCnn, "small_cnn", pretrained, kwargs_filter=TIMM_OPTIONS, **options)  # type: ignore[arg-type]
