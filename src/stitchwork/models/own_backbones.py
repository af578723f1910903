"""Building the backbones that this package registers with timm."""

import inspect
from typing import Any

from timm.models import build_model_with_cfg
from torch import nn

from stitchwork.errors import require, suggest

TIMM_OPTIONS = ("num_classes", "in_chans", "drop_rate")  # there is no classifier, and the heads bring the dropout
LOADING_OPTIONS = ("pretrained_cfg", "pretrained_cfg_overlay", "cache_dir")


def build_own(kind: type[nn.Module], name: str, pretrained: bool, options: dict[str, Any]) -> nn.Module:
    """`options` are the user's `backbone_args`, among those that timm passes to every model."""
    require("drop_path_rate" not in options, f"drop_path: {name} has no stochastic depth. Use `dropout`.")
    taken = inspect.signature(kind).parameters
    settings = [key for key in taken if key not in TIMM_OPTIONS]
    for key in options.keys() - {*TIMM_OPTIONS, *LOADING_OPTIONS}:
        remedy = "Set `dropout` beside `backbone_args`." if key == "dropout" else suggest(key, settings)
        require(key in settings, f"backbone_args: {name} has no {key!r}. {remedy}")
    unused = tuple(key for key in TIMM_OPTIONS if key not in taken)
    return build_model_with_cfg(kind, name, pretrained, kwargs_filter=unused, **options)  # type: ignore[arg-type]
