"""A number."""

from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from torch import Tensor
from torch.nn import functional
from torchmetrics.functional import mean_absolute_error, mean_squared_error

from stitchwork.errors import require
from stitchwork.tasks.base import Rescore, Task
from stitchwork.tasks.cells import as_numbers
from stitchwork.tasks.exhibits import Chart, Exhibit, Series

LOSSES: dict[str, Any] = {"huber": functional.smooth_l1_loss, "mse": functional.mse_loss, "mae": functional.l1_loss}
STRATA_EDGES = np.linspace(-2, 2, 9)  # in standard deviations
MOST_POINTS = 1000


class Regression(Task):
    """Each photo has a number. It is standardised for training, and scored and predicted in its own units."""

    headline = ("mae", "median_mae", "rmse", "r2")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"predicted_against_true": Chart}

    def __init__(
        self,
        error: Literal["huber", "mse", "mae"] = "huber",
        mean: float | None = None,
        std: float | None = None,
        median: float | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            error: The loss. `huber` is squared within one standard deviation and absolute beyond.
            mean: Subtracted from the targets. Default: that of the training rows.
            std: Divides the targets. Default: that of the training rows.
            median: The constant guess that scores are compared with. Default: that of the training rows.
        """
        super().__init__(**kwargs)
        self.error = error
        self.mean = mean
        self.std = std
        self.median = median

    def fit(self, cells: pd.DataFrame) -> None:
        values = as_numbers(cells.iloc[:, 0])
        self.mean = float(np.nanmean(values)) if self.mean is None else self.mean
        self.std = float(np.nanstd(values)) if self.std is None else self.std
        self.median = float(np.nanmedian(values)) if self.median is None else self.median
        require(
            self.std > 0 and np.nanmin(values) < np.nanmax(values),
            f"Every training row has the value {np.nanmin(values):g}, so there is nothing to learn.",
        )

    def encode(self, cells: pd.DataFrame) -> np.ndarray:
        return ((as_numbers(cells.iloc[:, 0]) - self.mean) / self.std).astype(np.float32)

    def strata(self, cells: pd.DataFrame) -> np.ndarray:
        values = pd.Series(as_numbers(cells.iloc[:, 0]))
        return np.where(values.isna(), -1, np.digitize((values - values.mean()) / values.std(), STRATA_EDGES))

    @property
    def outputs(self) -> list[str]:
        return [f"(value - {self.mean}) / {self.std}"]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return LOSSES[self.error](outputs[:, 0], targets, reduction="none")

    def _in_own_units(self, standardised: Tensor) -> Tensor:
        assert self.mean is not None and self.std is not None
        return standardised.double() * self.std + self.mean

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, float]:
        assert self.median is not None and self.std is not None
        predicted, truth = self._in_own_units(outputs[:, 0]), self._in_own_units(targets)
        mae, mse = mean_absolute_error(predicted, truth).item(), mean_squared_error(predicted, truth).item()
        median_mae, variance = (truth - self.median).abs().mean().item(), truth.var(correction=0).item()
        return {
            # The floor keeps a split whose values all sit at the median from swamping the other tasks' scores.
            "score": 1 - mae / max(median_mae, 0.1 * self.std),
            "mae": mae,
            "median_mae": median_mae,
            "rmse": mse**0.5,
            "r2": 1 - mse / variance if truth.min() < truth.max() else np.nan,
        }

    def decode(self, outputs: Tensor) -> dict[str, Any]:
        return {self.name: self._in_own_units(outputs[:, 0]).numpy()}

    def exported(self, outputs: Tensor) -> Tensor:
        assert self.mean is not None and self.std is not None
        return outputs[:, 0] * self.std + self.mean  # in float32, which every runtime has

    def export_metadata(self) -> dict[str, Any]:
        return {}

    def rescorers(self, outputs: Tensor, targets: Tensor) -> dict[str, Rescore]:
        errors = (self._in_own_units(outputs[:, 0]) - self._in_own_units(targets)).numpy()
        return {"mae": lambda rows: np.abs(errors[rows]).mean(), "rmse": lambda rows: np.mean(errors[rows] ** 2) ** 0.5}

    def constant_guesses(self, targets: Tensor) -> dict[str, Tensor]:
        """Both are the training rows'. The mean is the harder to beat on squared errors, the median on absolute."""
        assert self.mean is not None and self.std is not None and self.median is not None
        return {
            "the mean": targets.new_zeros(1),
            "the median": targets.new_tensor([self.median - self.mean]) / self.std,
        }

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        shown = np.random.default_rng(0).permutation(len(targets))[:MOST_POINTS]
        truth, predicted = (self._in_own_units(own[shown]).tolist() for own in (targets, outputs[:, 0]))
        note = f"A random {len(shown):,} of {len(targets):,} rows." if len(shown) < len(targets) else ""
        points = Series("photos", truth, predicted, joined=False)
        return {"predicted_against_true": Chart("Predicted against true", "true", "predicted", [points], True, note)}

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        assert self.std is not None
        decimals = max(0, 2 - int(np.floor(np.log10(self.std))))
        pairs = zip(self._in_own_units(targets).tolist(), self._in_own_units(outputs[:, 0]).tolist(), strict=True)
        return [(f"{truth:z,.{decimals}f}", f"{predicted:z,.{decimals}f}") for truth, predicted in pairs]
