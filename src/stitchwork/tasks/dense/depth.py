"""A distance for each pixel."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from stitchwork.errors import require
from stitchwork.images.view import View
from stitchwork.tasks.base import Size
from stitchwork.tasks.dense.base import Label
from stitchwork.tasks.dense.decoder import resized
from stitchwork.tasks.dense.pixel_files import Pixels, as_npy, as_png
from stitchwork.tasks.dense.pixelwise import PixelTask, mean_where
from stitchwork.tasks.exhibits import Exhibit, Table

SATURATED = 2**16 - 1  # what sensors write where they see nothing in range
DELTA = 1.25
LARGEST_LOG = 20.0  # keeps a diverging model's depths finite
DEPTH_FIGURES = ("abs_error", "rel_error", "delta1", "delta2", "delta3")


def _stored(pixels: Pixels) -> np.ndarray:
    values = pixels.values
    grey = values.ndim == 2 or (values[..., :3] == values[..., :1]).all()
    require(grey and pixels.palette is None, "is a colour picture. Give the depths, as 16-bit grey PNG or .npy.")
    return values if values.ndim == 2 else values[..., 0]


def _without_holes(values: np.ndarray) -> np.ndarray:
    depths = values.astype(np.float32)
    return np.where(np.isfinite(depths) & (depths > 0) & (depths != SATURATED), depths, np.float32(0))


class Depth(PixelTask):
    """Each pixel has a depth. Its logarithm is learnt, so that near and far count alike. Zero is a hole."""

    headline = with_intervals = ("abs_error", "rel_error", "delta1")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"errors": Table}

    def __init__(
        self,
        scale: float | None = None,
        max_depth: float | None = None,
        typical: float | None = None,
        save_as: Literal["png", "npy"] | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            scale: Divides files of whole numbers: 1000 turns millimetres into metres. Default: the files' own unit.
            max_depth: Greater depths, after `scale`, are holes.
            typical: The depth that an untrained head predicts. Default: the training rows' geometric mean.
            save_as: What `predict` writes: 16-bit PNG, multiplied by `scale`, or floats. Default: as the labels.
        """
        super().__init__(**kwargs)
        for name, value in {"scale": scale, "max_depth": max_depth, "typical": typical}.items():
            require(value is None or value > 0, f"{name} must be above 0, but is {value}.")
        self.scale, self.max_depth, self.typical, self.save_as = scale, max_depth, typical, save_as

    @staticmethod
    def inspect(pixels: Pixels) -> dict[str, Any]:
        depths = _without_holes(stored := _stored(pixels))
        depths = depths[depths > 0]
        return {
            "whole": stored.dtype.kind != "f",
            "pixels": len(depths),
            "log_sum": float(np.log(depths).sum(dtype=np.float64)),
            "range": [float(depths.min(initial=np.finfo(np.float32).max)), float(depths.max(initial=0))],
        }

    def _divisor(self, whole: bool) -> float:
        return (self.scale or 1.0) if whole else 1.0

    def learn(self, labels: list[Label]) -> None:
        files = [label.contents for label in labels]
        nearest = min(own["range"][0] / self._divisor(own["whole"]) for own in files)
        pixels = sum(own["pixels"] for own in files)
        require(pixels, "The training rows' depth maps hold only holes.")
        require(
            nearest <= (self.max_depth or np.inf), f"Every depth is above max_depth, from {nearest:g}. Set `scale`."
        )
        log_sum = sum(own["log_sum"] - own["pixels"] * np.log(self._divisor(own["whole"])) for own in files)
        self.typical = self.typical or float(f"{np.exp(log_sum / pixels):.3g}")
        fit_png = all(own["whole"] and own["range"][1] < SATURATED for own in files)
        self.save_as = self.save_as or ("png" if fit_png else "npy")

    def refuse_mixtures(self, labels: list[Label]) -> None:
        kinds = {label.contents["whole"] for label in labels}
        require(
            self.scale or len(kinds) < 2,
            "Some depth files hold whole numbers and others floats. Set `scale` to what divides the first kind.",
        )
        require(
            (self.scale or 1) == 1 or kinds != {False} or self.save_as == "png",
            "`scale` divides files of whole numbers, but these hold floats. Remove it, and they keep their unit.",
        )

    def blank(self, size: Size) -> np.ndarray:
        return np.zeros(size, np.float32)

    def target(self, pixels: Pixels, view: View, size: Size) -> np.ndarray:
        sampled, inside = view.sample(_stored(pixels), size)
        depths = _without_holes(sampled) / self._divisor(sampled.dtype.kind != "f")
        return depths * (inside & (depths <= (self.max_depth or np.inf)))

    @property
    def outputs(self) -> list[str]:
        return [f"log(depth / {self.typical})"]

    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        known, predicted = targets > 0, resized(outputs, targets.shape[1:])[:, 0]
        return mean_where(known, (predicted - (targets / (self.typical or 1.0)).where(known, 1.0).log()).abs())

    def as_target(self, outputs: Tensor) -> Tensor:
        return self.exported(outputs[None])[0]

    def sums(self, outputs: Tensor, target: Tensor) -> Tensor:
        predicted, truth = self.as_target(outputs)[target > 0], target[target > 0]
        error, ratio = (predicted - truth).abs(), (predicted / truth).maximum(truth / predicted)
        terms = [truth > 0, error.square(), error, error / truth, *(ratio < DELTA**power for power in (1, 2, 3))]
        return torch.stack([term.sum().to(outputs.dtype) for term in terms])

    def figures(self, sums: np.ndarray) -> dict[str, float]:
        squared, *means = (sums[1:] / sums[0]).tolist()
        figures = dict(zip(DEPTH_FIGURES, means, strict=True))
        return {"score": figures["delta1"], **figures, "rmse": squared**0.5}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        figures = self.figures_of(outputs).items()
        rows: list[list[Any]] = [[name, own] for name, own in figures if name != "score"]
        return {"errors": Table("Over all pixels", ["metric", "value"], rows)}

    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs[:, 0]

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        errors = (self.figures_of(row[None]) for row in outputs)
        return [("depths", f"off by {own['abs_error']:.3g} ({own['rel_error']:.0%})") for own in errors]

    def colours(self, target: Tensor, truth: Tensor) -> Tensor:
        from matplotlib import colormaps  # slow to import

        near, far = (truth[truth > 0] if truth.any() else target).log().aminmax()
        shares = (far - target.log()) / (far - near).clamp_min(1e-6)
        return torch.from_numpy(colormaps["turbo"](shares.clamp(0, 1).numpy(), bytes=True)[..., :3]).permute(2, 0, 1)

    def as_label(self, target: np.ndarray) -> np.ndarray:
        return target

    def pack(self, prediction: np.ndarray) -> tuple[str, bytes]:
        if self.save_as == "npy":
            return as_npy(prediction)
        stored = (prediction * self._divisor(whole=True)).round().clip(1, SATURATED - 1) * (prediction > 0)
        return as_png(stored.astype(np.uint16))

    def exported(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0].clamp(-LARGEST_LOG, LARGEST_LOG).exp() * (self.typical or 1.0)

    def export_metadata(self) -> dict[str, Any]:
        return {}
