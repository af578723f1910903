"""Rewriting layers that no longer train, so that they give the same result sooner."""

from collections import Counter
from typing import Any

import torch
from timm.layers import BatchNormAct2d, get_notrace_functions, is_notrace_module
from torch import fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from stitchwork.models.tower import Tower


def fuse(tower: Tower) -> None:
    """Fold batch norms into the convolutions before them. Only for a copy that stays in eval mode and is not saved."""
    for conv_path, norm_path in _foldable(tower.eval().requires_grad_(False)):
        conv: Any = tower.get_submodule(conv_path)
        norm: Any = tower.get_submodule(norm_path)
        tower.set_submodule(conv_path, fuse_conv_bn_eval(conv, norm))
        tower.set_submodule(norm_path, getattr(norm, "act", nn.Identity()))


def precast(tower: Tower, dtype: torch.dtype) -> None:
    """Cast weights once, as autocast would on every call."""
    for layer in tower.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.to(dtype)


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.BatchNorm2d) or is_notrace_module(type(m)) or not any(m.children())


def _foldable(tower: Tower) -> list[tuple[str, str]]:
    """The paths of each convolution whose output goes to a batch norm and nowhere else, and of that norm."""
    blocks = {
        path: tower.get_submodule(path) for stage in tower.stages for path in stage.paths if _is_block(tower, path)
    }
    pairs = []
    for path, block in blocks.items():
        try:
            nodes = _LayerTracer(autowrap_functions=tuple(get_notrace_functions())).trace(block).nodes
        except Exception:  # model code meets a proxy in place of a tensor, and can fail in any way
            continue
        calls = {node: block.get_submodule(node.target) for node in nodes if node.op == "call_module"}
        uses = Counter(calls.values())
        for node, conv in calls.items():
            norm = calls.get(next(iter(node.users))) if len(node.users) == 1 else None
            if (
                type(conv) is nn.Conv2d
                and type(norm) in (nn.BatchNorm2d, BatchNormAct2d)
                and norm.track_running_stats  # type: ignore[union-attr]
                and uses[conv] == uses[norm] == 1  # type: ignore[index]
            ):
                pairs.append((f"{path}.{node.target}", f"{path}.{next(iter(node.users)).target}"))
    return pairs


def _is_block(tower: Tower, path: str) -> bool:
    try:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in tower.get_submodule(path).modules())
    except AttributeError:  # a parameter or a buffer
        return False
