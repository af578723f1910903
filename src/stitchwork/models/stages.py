"""Cutting a traced model into stages that pass tuples to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn

from stitchwork.models.taps import Tap, choose_maps, grid_of
from stitchwork.models.tracing import Root, has_parameters

State = tuple[Any, ...]
"""All that crosses a cut: usually one tensor, but many inside a dense block, and sizes or position codes too."""

PROBE_ROWS = 3


@dataclass(frozen=True)
class Feature:
    """A per-image tensor in a stage's output."""

    slot: int
    shape: tuple[int, ...]
    channel_axis: int
    made_by: int  # the index of the stage that computed it; later stages may pass it on untouched

    @property
    def channels(self) -> int:
        return self.shape[self.channel_axis]


@dataclass(frozen=True)
class Stage:
    """A piece of the forward pass. It owns no weights: `run(tower, *state)` finds them in the tower by timm's names."""

    name: str
    run: Callable[..., State]
    paths: tuple[str, ...]
    features: tuple[Feature, ...]
    passes_only_features: bool


class _Probe(fx.Interpreter):
    """Runs the graph once, noting each value's shape and the nodes that overwrite an input."""

    def __init__(self, root: Root, graph: fx.Graph) -> None:
        super().__init__(root, graph=graph)
        self.shapes: dict[fx.Node, tuple[int, ...]] = {}
        self.from_image: set[fx.Node] = set()
        self.overwrites: list[tuple[fx.Node, fx.Node]] = []

    def run_node(self, n: fx.Node) -> Any:
        versions = {i: self.env[i]._version for i in n.all_input_nodes if isinstance(self.env[i], Tensor)}
        value = super().run_node(n)
        self.overwrites += [(i, n) for i, version in versions.items() if self.env[i]._version != version]
        if n.op == "placeholder" or self.from_image.intersection(n.all_input_nodes):
            self.from_image.add(n)
            if isinstance(value, Tensor) and value.is_floating_point() and value.ndim > 1 and len(value) == PROBE_ROWS:
                self.shapes[n] = tuple(value.shape)
        return value


@torch.no_grad()
def cut_into_stages(root: Root, graph: fx.Graph, size: tuple[int, ...], maps: bool) -> tuple[list[Stage], list[Tap]]:
    """One stage for each block that has parameters, with the parameter-free steps that follow it.

    With `maps`, the stages also hand on those that dense heads read. Towers then share and mix them as any features.
    """
    probe = _Probe(root.eval(), graph)
    probe.run(torch.zeros(PROBE_ROWS, *size) if len(size) == 1 else torch.zeros(PROBE_ROWS, 3, *size))
    nodes = list(graph.nodes)
    taps = _hand_on_maps(nodes[-1], probe, size) if maps else []
    position = {node: index for index, node in enumerate(nodes)}
    last_use = {node: max((position[user] for user in node.users), default=0) for node in nodes}

    def crossing(cut: int) -> list[fx.Node]:
        return [node for node in nodes[:cut] if node.op != "get_attr" and last_use[node] >= cut]

    # No cut may part two uses of one weight, or hand several towers a tensor that one of them then overwrites.
    uses: dict[int, list[int]] = {}
    for node in nodes:
        for parameter in _parameters(root, node):
            uses.setdefault(id(parameter), []).extend([position[node], last_use[node] * (node.op == "get_attr")])
    joined = {(at[0], max(at)) for at in uses.values()} | {(position[a], position[b]) for a, b in probe.overwrites}
    owners = [position[node] for node in nodes if _parameters(root, node)]
    cuts = [1, *(c for c in owners[1:] if not any(start < c <= stop for start, stop in joined)), len(nodes) - 1]

    stages = []
    for start, stop in pairwise(cuts):
        body, outputs = nodes[start:stop], nodes[-1].all_input_nodes if stop == cuts[-1] else crossing(stop)
        features = tuple(
            Feature(slot, shape, _channel_axis(shape, size), sum(cut <= position[node] for cut in cuts) - 1)
            for slot, node in enumerate(outputs)
            if (shape := probe.shapes.get(node))
        )
        name = next(str(node.target) for node in body if _parameters(root, node)).removeprefix("timm.")
        run, paths = _compile(root, crossing(start), body, outputs)
        stages.append(Stage(name, run, paths, features, len(features) == len(outputs)))
    return stages, taps


def _hand_on_maps(output: fx.Node, probe: _Probe, size: tuple[int, ...]) -> list[Tap]:
    """Add the chosen maps to the graph's output, after the pooled features."""
    axes = {node: _channel_axis(shape, size) for node, shape in probe.shapes.items() if node.op == "call_module"}
    grids = {node: grid for node, axis in axes.items() if (grid := grid_of(probe.shapes[node], axis, size))}
    chosen = choose_maps(grids, size)
    output.args = ((*output.all_input_nodes, *chosen),)
    slot = output.all_input_nodes.index
    return [Tap(slot(node), probe.shapes[node][axes[node]], axes[node], grids[node]) for node in chosen]


def _parameters(root: Root, node: fx.Node) -> list[nn.Parameter]:
    target = attrgetter(str(node.target))(root) if node.op in ("call_module", "get_attr") else None
    if isinstance(target, nn.Module) and has_parameters(target):
        return list(target.parameters())
    return [target] if isinstance(target, nn.Parameter) else []


def _compile(
    root: Root, inputs: Sequence[fx.Node], body: Sequence[fx.Node], outputs: Sequence[fx.Node]
) -> tuple[Callable[..., State], tuple[str, ...]]:
    """A function of (modules, *inputs), and the paths that it looks up in those modules."""
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{slot}") for slot, node in enumerate(inputs)}

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
        return copies[node]

    for node in body:
        copy_of(node)
    graph.output(tuple(copies[node] for node in outputs))
    _pool_first(root, graph)
    paths = dict.fromkeys(str(node.target) for node in graph.nodes if node.op in ("call_module", "get_attr"))
    return type(fx.GraphModule(root, graph)).forward, tuple(paths)


def _pool_first(root: Root, graph: fx.Graph) -> None:
    """An average commutes with a 1×1 convolution, which after it has a quarter of the work: 13% of a DenseNet's."""
    layers = {node: root.get_submodule(node.target) for node in graph.find_nodes(op="call_module")}
    for node, conv in layers.items():
        after = next(iter(node.users), None)
        if len(node.users) == 1 and type(conv) is nn.Conv2d and type(pool := layers.get(after)) is nn.AvgPool2d:
            pointwise = conv.kernel_size == conv.stride == (1, 1) and conv.padding == (0, 0)
            if pointwise and not pool.padding and not pool.divisor_override:
                node.target, after.target = after.target, node.target  # type: ignore[union-attr]


def _channel_axis(shape: tuple[int, ...], size: tuple[int, ...]) -> int:
    """Tokens and vectors have channels last. A map has them wherever the image's proportions are not."""
    if len(shape) != 4:
        return len(shape) - 1

    def mismatch(height: int, width: int) -> float:
        return max(ratio := height * size[1] / (width * size[0]), 1 / ratio)

    return 3 if mismatch(*shape[1:3]) < mismatch(*shape[2:4]) else 1
