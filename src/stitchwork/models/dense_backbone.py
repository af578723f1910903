"""A backbone of dense layers for `data.features`. Importing this module registers it with timm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from timm.models import generate_default_cfgs, register_model
from torch import Tensor, nn

from stitchwork.errors import require
from stitchwork.models.own_backbones import build_own

NAME = "dense"
WIDEST, DEEPEST = 8192, 32

default_cfgs = generate_default_cfgs({f"{NAME}.untrained": {"num_classes": 0}})


class Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.drop, self.linear = nn.Dropout(dropout), nn.Linear(inputs, outputs)

    def forward(self, values: Tensor) -> Tensor:
        return self.linear(self.drop(values)).relu()


class Dense(nn.Module):
    """`dropout` acts between the layers. The heads bring their own."""

    def __init__(self, in_chans: int, layers: Sequence[int] = (64, 32), dropout: float = 0.0) -> None:
        super().__init__()
        widths = list(layers) if isinstance(layers, list | tuple) else []
        require(
            0 < len(widths) <= DEEPEST and all(type(width) is int and 0 < width <= WIDEST for width in widths),
            f"backbone_args: layers must be up to {DEEPEST} widths from 1 to {WIDEST}, such as [64, 32].",
        )
        require(type(dropout) in (int, float) and 0 <= dropout < 1, "backbone_args: dropout must be from 0 to below 1.")
        shapes = enumerate(pairwise([in_chans, *widths]))
        self.layers = nn.Sequential(*(Layer(*shape, dropout if depth else 0.0) for depth, shape in shapes))

    def forward(self, values: Tensor) -> Tensor:
        return self.layers(values)


@register_model
def dense(pretrained: bool = False, **options: Any) -> nn.Module:
    return build_own(Dense, NAME, pretrained, options)
