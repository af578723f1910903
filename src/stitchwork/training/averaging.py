"""A moving average of the weights."""

from collections.abc import Sequence

from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from stitchwork.errors import require


class MovingAverage(WeightAveraging):
    """Exponential, but quicker to forget early on, so that a short run does not keep its starting weights."""

    def __init__(self, decay: float) -> None:
        require(0 < decay < 1, f"average_weights is a decay between 0 and 1, such as 0.99, but is {decay}.")
        super().__init__(multi_avg_fn=self._update)
        self.decay = decay

    def _update(self, averages: Sequence[Tensor], currents: Sequence[Tensor], steps: Tensor | int) -> None:
        share = max(1 - self.decay, 9 / (10 + int(steps)))
        for average, current in zip(averages, currents, strict=True):
            # `lerp` returns equal inputs exactly, so frozen weights stay bit for bit.
            average.lerp_(current, share) if average.is_floating_point() else average.copy_(current)
