"""Dynamic weight average (Liu et al., 2019)."""

from typing import Any

import torch
from torch import Tensor

from stitchwork.models.balancing.method import SMALLEST_LOSS, Method, Step, slopes, torchjd_class


class Dwa(Method):
    """Keeps the epochs' mean losses itself, since TorchJD's would count an absent task as a loss of zero."""

    needs_positive_losses = True

    def __init__(self, task_count: int, temperature: float) -> None:
        super().__init__(task_count, temperature=temperature)
        self.totals: dict[int, Tensor] = {}  # by epoch: the tasks' summed losses, and their labelled rows

    def _totals(self, epoch: int) -> Tensor:
        return self.totals.get(epoch, torch.zeros(2, self.task_count, dtype=torch.float64))

    def weights(self, step: Step) -> Tensor:
        means = torch.stack([torch.div(*self._totals(step.epoch - back)) for back in (2, 1)])
        dwa = torchjd_class("scalarization.DWA")(**self.arguments)
        for epoch in means.clamp_min(SMALLEST_LOSS).where(means.isfinite().all(dim=0), 1.0):
            dwa(epoch)
            dwa.step()
        return slopes(dwa, torch.ones_like(epoch))[step.tasks]

    def learn(self, step: Step) -> None:
        self.totals = {epoch: self._totals(epoch) for epoch in range(step.epoch - 2, step.epoch + 1)}
        counts = torch.tensor(step.counts, dtype=torch.float64)
        self.totals[step.epoch][:, step.tasks] += torch.stack([step.losses * counts, counts])

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self.totals}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.totals = state["totals"]
