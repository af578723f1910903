"""What a balancing method is given, and what it must answer."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from stitchwork.errors import StitchworkError

INSTALL = "Install it with `pip install 'stitchwork[balancing]'`."
SMALLEST_LOSS = 1e-8

Needs = Literal["nothing", "losses", "gradients"]


@dataclass
class Step:
    """A whole optimiser step, the same on every rank. It holds only the tasks that have labels in it."""

    tasks: list[int]
    counts: list[int]  # labelled rows
    epoch: int
    losses: Tensor  # float64 on the CPU, and already times the tasks' own weights
    gradients: Tensor | None = None  # of those losses: (tasks, shared parameters), on the device
    losses_after: Tensor | None = None  # on the same rows, once the optimiser has stepped

    @cached_property
    def gramian(self) -> Tensor:
        """The gradients' inner products."""
        assert self.gradients is not None
        return (self.gradients @ self.gradients.T).cpu().double()


class Method(ABC):
    """Its state is its own and no part of the network, so a trained model is used without it."""

    needs: Needs = "nothing"  # of a step, before it can weigh that step
    needs_losses_after = False
    needs_positive_losses = False

    def __init__(self, task_count: int, **arguments: Any) -> None:
        self.task_count, self.arguments = task_count, arguments

    @abstractmethod
    def weights(self, step: Step) -> Tensor:
        """The factor on each task's gradient."""

    def combine(self, step: Step) -> tuple[Tensor, Tensor, Tensor]:
        """The shared parameters' gradient, the tasks' weights in it, and their weights on their own parameters."""
        assert step.gradients is not None
        weights = self.weights(step)
        return weights.to(step.gradients) @ step.gradients, weights, weights

    def learn(self, step: Step) -> None:  # noqa: B027 - many methods keep no state
        """Take note of a finished step."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and built-in types only."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Continue from `state_dict`."""

    def arguments_for(self, step: Step) -> dict[str, Any]:
        """The arguments, with those that list a value for each task cut down to the step's tasks."""
        return {
            key: torch.tensor(value, dtype=torch.float64)[step.tasks] if isinstance(value, list) else value
            for key, value in self.arguments.items()
        }


def torchjd_class(path: str) -> Any:
    """`path` comes from our own catalogue, never from a setting."""
    package, name = path.split(".")
    try:
        return getattr(importlib.import_module(f"torchjd.{package}"), name)
    except ImportError as error:
        raise StitchworkError(f"balancing needs the package torchjd. {INSTALL}") from error


@torch.enable_grad()
def slopes(scalarise: Callable[[Tensor], Tensor], losses: Tensor) -> Tensor:
    """By the chain rule, any function of the losses gives each task's gradient this weight."""
    losses = losses.clone().requires_grad_()
    return torch.autograd.grad(scalarise(losses), losses)[0]
