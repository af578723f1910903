"""Each task's own gradient for a whole step."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def sum_over_ranks(values: Tensor) -> Tensor:
    """In place."""
    if torch.distributed.is_initialized():
        torch.distributed.all_reduce(values)
    return values


class TaskGradients:
    """Sums over a step's parts, kept beside `.grad` and so out of DDP's sight."""

    def __init__(self, shared: list[nn.Parameter], own: list[list[nn.Parameter]], like: Tensor) -> None:
        """`own` lists, for each task of the step, the parameters that no other task reaches."""
        self.parameters = [[*shared, *mine] for mine in own]
        self.width = sum(parameter.numel() for parameter in shared)
        sizes = [sum(parameter.numel() for parameter in mine) for mine in own]
        self.sums = like.new_zeros(len(own) * self.width + sum(sizes))
        matrix, *self.own = self.sums.split([len(own) * self.width, *sizes])
        self.shared = matrix.view(len(own), self.width)

    def add(self, losses: Sequence[Tensor], scale: float) -> None:
        """`scale` keeps float16 from underflowing. The graph is kept."""
        for loss, parameters, shared, own in zip(losses, self.parameters, self.shared, self.own, strict=True):
            if parameters:
                found = flatten(
                    torch.autograd.grad(loss * scale, parameters, retain_graph=True, materialize_grads=True)
                )
                shared.add_(found[: self.width], alpha=1 / scale)
                own.add_(found[self.width :], alpha=1 / scale)
