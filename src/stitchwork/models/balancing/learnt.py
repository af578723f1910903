"""Methods that learn one number for each task."""

from abc import ABC
from functools import partial
from typing import Any

import torch
from torch import Tensor, optim
from torch.func import functional_call

from stitchwork.models.balancing.method import SMALLEST_LOSS, Method, Step, slopes, torchjd_class

SMALLEST_WEIGHT = 1e-3


class Learnt(Method, ABC):
    """Each number is a parameter of its own, so that Adam leaves it alone in a step without its task."""

    start = 0.0

    def __init__(self, task_count: int, lr: float, weight_decay: float = 0.0, **arguments: Any) -> None:
        super().__init__(task_count, **arguments)
        self.numbers = torch.full((task_count,), self.start, dtype=torch.float64)
        self.adam = partial(optim.Adam, lr=lr, weight_decay=weight_decay)
        self.moments = self.adam(self.numbers.unbind()).state_dict()["state"]

    def descend(self, step: Step, gradient: Tensor) -> None:
        parameters = self.numbers.unbind()  # views, which the optimiser changes in place
        for task, own in zip(step.tasks, gradient, strict=True):
            parameters[task].grad = own
        adam = self.adam(parameters)
        adam.load_state_dict(adam.state_dict() | {"state": self.moments})
        adam.step()
        self.moments = adam.state_dict()["state"]

    def state_dict(self) -> dict[str, Any]:
        return {"numbers": self.numbers, "moments": self.moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.numbers, self.moments = state["numbers"], state["moments"]


class LearntScale(Learnt):
    """A TorchJD scalariser whose parameter descends the same objective as the network: uncertainty and IMTL-L."""

    needs_positive_losses = True  # the weight tends to the inverse of the loss

    def __init__(self, kind: str, parameter: str, task_count: int, lr: float) -> None:
        super().__init__(task_count, lr)
        self.kind, self.parameter = kind, parameter

    def _objective(self, numbers: Tensor, losses: Tensor) -> Tensor:
        scalariser = torchjd_class(f"scalarization.{self.kind}")(len(losses))
        return functional_call(scalariser, {self.parameter: numbers}, losses)

    def weights(self, step: Step) -> Tensor:
        return slopes(partial(self._objective, self.numbers[step.tasks]), step.losses)

    def learn(self, step: Step) -> None:
        objective = partial(self._objective, losses=step.losses.clamp_min(SMALLEST_LOSS))
        self.descend(step, slopes(objective, self.numbers[step.tasks]))


class Famo(Learnt):
    """FAMO (Liu et al., 2023). TorchJD's own update cannot leave a task out, so only the weights are its."""

    needs = "losses"
    needs_losses_after = needs_positive_losses = True

    def weights(self, step: Step) -> Tensor:
        famo = torchjd_class("scalarization.FAMO")(len(step.tasks))
        return slopes(partial(functional_call, famo, {"_w": self.numbers[step.tasks]}), step.losses)

    def learn(self, step: Step) -> None:
        assert step.losses_after is not None
        progress = ((step.losses + SMALLEST_LOSS) / (step.losses_after + SMALLEST_LOSS)).log()
        self.descend(step, slopes(lambda logits: logits.softmax(0) @ progress, self.numbers[step.tasks]))


class GradNorm(Learnt):
    """GradNorm (Chen et al., 2018), on all the shared parameters that train."""

    needs = "gradients"
    needs_positive_losses = True
    start = 1.0

    def __init__(self, task_count: int, lr: float, alpha: float) -> None:
        super().__init__(task_count, lr, alpha=alpha)
        self.first_losses = torch.full_like(self.numbers, torch.nan)

    def weights(self, step: Step) -> Tensor:
        return self.numbers[step.tasks]

    def learn(self, step: Step) -> None:
        losses, first = step.losses.clamp_min(SMALLEST_LOSS), self.first_losses[step.tasks]
        self.first_losses[step.tasks] = first = first.where(first.isfinite(), losses)
        weights, norms, ratios = self.weights(step), step.gramian.diagonal().sqrt(), losses / first
        if len(step.tasks) > 1 and norms.any():
            targets = (weights * norms).mean() * (ratios / ratios.mean()) ** self.arguments["alpha"]
            self.descend(step, (weights * norms - targets).sign() * norms)
            moved = self.weights(step).clamp_min(SMALLEST_WEIGHT)  # below zero, a task would be unlearnt
            self.numbers[step.tasks] = moved * weights.sum() / moved.sum()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"first_losses": self.first_losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.first_losses = state["first_losses"]
