"""Optimisers by name, and parameter groups with their own rates."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn, optim

from stitchwork.errors import StitchworkError, require, suggest

OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "adamw": optim.AdamW,
    "radam": partial(optim.RAdam, decoupled_weight_decay=True),
    "adam": optim.Adam,
    "amsgrad": partial(optim.Adam, amsgrad=True),
    "sgd": partial(optim.SGD, momentum=0.9),
}
DECOUPLED_DECAY = 0.1
COUPLED_DECAY = 1e-4


def find_optimizer(name: str, arguments: dict[str, Any]) -> Callable[..., optim.Optimizer]:
    """A function of (groups, lr) for one of `OPTIMIZERS` or a class path."""
    try:
        kind = OPTIMIZERS.get(name.lower()) or pkgutil.resolve_name(name if "." in name else f"torch.optim.{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise StitchworkError(f"optimizer: {name!r} is unknown. {suggest(name, OPTIMIZERS)}") from error
    require(callable(kind), f"optimizer: {name!r} is not a class.")
    known = inspect.signature(kind).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    for key in arguments:
        require(key not in ("lr", "weight_decay"), f"optimizer_args: set {key} beside `optimizer`, not in here.")
        require(key in known or open_ended, f"optimizer_args: {name} has no {key!r}. {suggest(key, known)}")
    return partial(kind, **arguments)


def use_fused_kernels(optimizer: optim.Optimizer) -> None:
    """Set on the groups, since Lightning refuses to clip for an optimiser that was constructed with `fused`."""
    for group in optimizer.param_groups if type(optimizer) in (optim.AdamW, optim.Adam) else []:
        if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
            group["fused"] = all(parameter.device.type in ("cpu", "cuda") for parameter in group["params"])


def align_gradients(optimizer: optim.Optimizer) -> None:
    """The CPU's fused kernel walks raw memory, and is silently wrong for a gradient laid out unlike its weight."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None and weight.grad.stride() != weight.stride():
                weight.grad = torch.empty_like(weight).copy_(weight.grad)


def try_optimizer(name: str, arguments: dict[str, Any]) -> None:
    """Take one step on stand-in weights, so that unusable arguments are refused before any work is done."""
    create = find_optimizer(name, arguments)
    weights = [nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2))]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    try:
        create(parameter_groups("trial", weights, 1.0, 0.1), lr=0.1).step()
    except (TypeError, ValueError, RuntimeError, AssertionError, IndexError) as error:
        raise StitchworkError(f"optimizer: {name} fails with `optimizer_args: {arguments}`: {error}") from error


def default_weight_decay(name: str) -> float:
    """Decay that is added to the gradient bites far harder than AdamW's, which is applied beside it."""
    return DECOUPLED_DECAY if name.lower().rpartition(".")[2] in ("adamw", "radam") else COUPLED_DECAY


def parameter_groups(
    name: str, parameters: Iterable[nn.Parameter], ratio: float, weight_decay: float
) -> list[dict[str, Any]]:
    """Groups whose rate is `ratio` times the model's. Biases and normalisation scales get no decay."""
    by_decay: dict[float, list[nn.Parameter]] = {}
    for parameter in parameters:
        if parameter.requires_grad:
            by_decay.setdefault(weight_decay if parameter.ndim > 1 else 0.0, []).append(parameter)
    return [  # Lightning's LearningRateMonitor wants every `name` to be different
        {"part": name, "name": f"{name}-decay-{decay:g}", "ratio": ratio, "weight_decay": decay, "params": own}
        for decay, own in by_decay.items()
    ]
