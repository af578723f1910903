"""Grad-CAM (Selvaraju et al., 2017), for any backbone that has stages and any way of sharing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from stitchwork.models import MultiTaskModel
from stitchwork.models.taps import token_grid

LAYERS_TRIED = 4


def grad_cam(model: MultiTaskModel, images: Tensor, evidence: Callable[[dict[str, Tensor]], Tensor]) -> Tensor | None:
    """Where `evidence(outputs)` comes from: maps from 0 to 1 shaped (rows, height, width), or None if unknowable.

    It is read at the last block whose map the outputs depend on. For a transformer that reads its class token,
    that is not the last block. Where towers mix, all of their copies of the block count.
    """
    maps: list[str] = []
    with torch.no_grad(), _watching(model, lambda path, output: maps.append(path)):
        model(images[:1])
    last = list(dict.fromkeys(reversed(maps)))[:LAYERS_TRIED]
    taps: list[tuple[str, Tensor, Tensor]] = []

    def tap(path: str, output: Tensor) -> Tensor | None:
        if path not in last:
            return None
        # Adding a zero gives a gradient also in frozen stages, and keeps in-place steps off our copy.
        taps.append((path, output.detach(), torch.zeros_like(output, requires_grad=True)))
        return output + taps[-1][2]

    with torch.enable_grad(), _watching(model, tap):
        total = evidence(model(images)).sum()
        if not taps or not total.requires_grad:
            return None
        gradients = torch.autograd.grad(total, [zero for *_, zero in taps], materialize_grads=True)
    grid = partial(_as_grid, model)
    for layer in last:
        pairs = [(grid(a), grid(g)) for (path, a, _), g in zip(taps, gradients, strict=True) if path == layer]
        if any(gradient.any() for _, gradient in pairs):
            heat = torch.stack([(a * g.mean(dim=(2, 3), keepdim=True)).sum(dim=1) for a, g in pairs]).sum(dim=0).relu()
            heat = interpolate(heat[:, None], images.shape[2:], mode="bilinear")[:, 0]
            return heat / heat.amax(dim=(1, 2), keepdim=True).clamp_min(1e-30)
    return None


@contextmanager
def _watching(model: MultiTaskModel, see: Callable[[str, Tensor], Tensor | None]) -> Iterator[None]:
    """Call `see` on each block's output that is a map or tokens. It may return one to use instead."""

    def hook(path: str, _module: nn.Module, _inputs: Any, output: Any) -> Tensor | None:
        return see(path, output) if isinstance(output, Tensor) and _is_spatial(output.shape) else None

    with ExitStack() as stack:
        for tower in (model.trunk, *model.towers):
            blocks = {path for stage in tower.stages for path in stage.paths}
            for path, module in tower.named_modules():
                if path in blocks:
                    stack.enter_context(module.register_forward_hook(partial(hook, path)))
        yield


def _is_spatial(shape: tuple[int, ...]) -> bool:
    return len(shape) in (3, 4) and prod(shape[1:]) > max(shape[1:])


def _as_grid(model: MultiTaskModel, values: Tensor) -> Tensor:
    """Shaped (rows, channels, height, width), without any class or register tokens."""
    if values.ndim == 3:
        grid = token_grid(values.shape[1], model.spec.preprocessing.size)
        return values[:, -prod(grid) :].transpose(1, 2).unflatten(2, grid)
    features = [feature for stage in (*model.trunk.stages, *model.towers[0].stages) for feature in stage.features]
    axes = [feature.channel_axis for feature in features if len(feature.shape) == 4 and _is_spatial(feature.shape)]
    return values.movedim(axes[-1] if axes else 1, 1)
