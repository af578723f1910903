"""Rewriting layers that no longer train, so that they give the same result sooner."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from timm.layers import GELU, BatchNormAct2d, get_notrace_functions, is_notrace_module
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from stitchwork.models.cpu_kernels import linear_gelu
from stitchwork.models.tower import Tower


class LinearGelu(nn.Linear):
    """A linear layer and the GELU after it, with that layer's own weights."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear.in_features, linear.out_features, device="meta")
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, input: Tensor) -> Tensor:
        return linear_gelu(input, self.weight, self.bias)


def fuse(tower: Tower) -> None:
    """Fold batch norms and GELUs into the layers before them. Only for a copy in eval mode that is not saved."""
    for paths in list(_chained_layers(tower.eval().requires_grad_(False))):
        for path, layer in zip(paths, _folded(*map(tower.get_submodule, paths)), strict=True):
            tower.set_submodule(path, layer)


def precast(tower: Tower, dtype: torch.dtype) -> None:
    """Cast weights once, as autocast would on every call."""
    for layer in tower.modules():
        if type(layer) in (nn.Conv2d, nn.Linear, LinearGelu):
            layer.to(dtype)


def _is_fixed_norm(layer: Any) -> bool:
    return type(layer) in (nn.BatchNorm2d, BatchNormAct2d) and layer.track_running_stats


def _is_gelu(layer: Any) -> bool:
    return type(layer) is GELU or (type(layer) is nn.GELU and layer.approximate == "none")


def _folded(first: Any, second: Any) -> tuple[nn.Module, nn.Module]:
    if type(first) is nn.Conv2d and _is_fixed_norm(second):
        return fuse_conv_bn_eval(first, second), getattr(second, "act", nn.Identity())
    if type(first) is nn.Linear and _is_gelu(second):
        return LinearGelu(first), nn.Identity()
    return first, second


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.BatchNorm2d) or is_notrace_module(type(m)) or not any(m.children())


def _chained_layers(tower: Tower) -> Iterator[tuple[str, str]]:
    """The paths of each layer whose output goes to one other and nowhere else, and of that other. Both run once."""
    for path in dict.fromkeys(path for stage in tower.stages for path in stage.paths if _may_fold(tower, path)):
        block = tower.get_submodule(path)
        try:
            nodes = _LayerTracer(autowrap_functions=tuple(get_notrace_functions())).trace(block).nodes
        except Exception:  # model code meets a proxy in place of a tensor, and can fail in any way
            continue
        calls = {node: block.get_submodule(node.target) for node in nodes if node.op == "call_module"}
        uses = Counter(calls.values())
        for node, layer in calls.items():
            after = next(iter(node.users)) if len(node.users) == 1 else None
            if after and after in calls and uses[layer] == uses[calls[after]] == 1:
                yield f"{path}.{node.target}", f"{path}.{after.target}"


def _may_fold(tower: Tower, path: str) -> bool:
    try:
        return any(_is_fixed_norm(layer) or _is_gelu(layer) for layer in tower.get_submodule(path).modules())
    except AttributeError:  # a parameter or a buffer
        return False
