"""Methods without state that are a function of the step's losses."""

from typing import Any

from torch import Tensor

from stitchwork.models.balancing.method import SMALLEST_LOSS, Method, Needs, Step, slopes, torchjd_class


class Scalarised(Method):
    """One of TorchJD's scalarisers."""

    needs: Needs = "losses"

    def __init__(self, kind: str, task_count: int, **arguments: Any) -> None:
        super().__init__(task_count, **arguments)
        self.kind = kind
        if "weights" in arguments and arguments["weights"] is None:
            self.arguments["weights"] = [1 / task_count] * task_count

    def weights(self, step: Step) -> Tensor:
        losses = step.losses.clamp_min(SMALLEST_LOSS) if self.needs_positive_losses else step.losses
        return slopes(torchjd_class(f"scalarization.{self.kind}")(**self.arguments_for(step)), losses)


class RandomWeights(Scalarised):
    needs = "nothing"


class GeometricMean(Scalarised):
    needs_positive_losses = True
