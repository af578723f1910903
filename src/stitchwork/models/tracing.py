"""Tracing a timm model into a graph whose nodes are its blocks."""

from typing import Any

from timm.layers import get_notrace_functions, is_notrace_module
from torch import Tensor, fx, nn

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class Root(nn.Module):
    """Gives the model a path of its own, so that one that cannot be traced is simply a graph of one node."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.timm = model

    def forward(self, images: Tensor) -> Tensor:
        return self.timm(images)


def has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _holds_blocks(module: nn.Module) -> bool:
    """Whether there is a sequence of multi-layer modules somewhere inside."""
    return any(
        has_parameters(layer)
        for container in module.modules()
        if isinstance(container, CONTAINERS)
        for block in container.children()
        for layer in block.children()
    )


class _BlockTracer(fx.Tracer):
    """Steps into containers and leaves blocks whole, so that blocks keep their own train and eval behaviour."""

    def __init__(self, whole: set[str]) -> None:
        super().__init__(autowrap_functions=tuple(get_notrace_functions()))
        self.whole = whole
        self.entered = ["timm"]

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if module_qualified_name in self.whole or is_notrace_module(type(m)) or not has_parameters(m):
            return True
        return not (module_qualified_name == "timm" or isinstance(m, CONTAINERS) or _holds_blocks(m))

    def call_module(self, m: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        self.entered.append(self.path_of_module(m))
        result = super().call_module(m, forward, args, kwargs)
        self.entered.pop()  # not reached on failure, which leaves the culprit on top
        return result


def trace_whole(root: Root) -> fx.Graph:
    return _BlockTracer({"timm"}).trace(root)


def trace_blocks(root: Root) -> fx.Graph:
    """A graph that is right in both train and eval mode. Any module that stands in the way of that stays whole."""
    whole: set[str] = set()
    while "timm" not in whole:
        graphs = []
        try:
            for training in (True, False):
                tracer = _BlockTracer(whole)
                graphs.append(tracer.trace(root.train(training)))
        except Exception:  # model code meets a proxy in place of a tensor, and can fail in any way
            whole.add(next(path for path in reversed(tracer.entered) if path not in whole))
            continue
        differing = [a for a, b in zip(*(g.nodes for g in graphs), strict=False) if _signature(a) != _signature(b)]
        if not differing:
            return graphs[-1]
        paths = [path for path, _ in differing[0].meta.get("nn_module_stack", {}).values()]
        whole.add(next((path for path in reversed(paths) if path not in whole), "timm"))
    return trace_whole(root)


def _signature(node: fx.Node) -> str:
    return str((node.op, node.target, node.args, node.kwargs))
