"""A surface direction for each pixel."""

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
from stitchwork.tasks.exhibits import Chart, Exhibit, Series

DIRECTIONS = {
    "right": (1, 0, 0),
    "left": (-1, 0, 0),
    "down": (0, 1, 0),
    "up": (0, -1, 0),
    "away": (0, 0, 1),
    "toward": (0, 0, -1),
}
DEFAULT_AXES = "right up toward"
LIMITS = (11.25, 22.5, 30)
BINS_PER_DEGREE = 4  # so each limit is the edge of a bin
LENGTH_SLACK = 0.2


def _vectors(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors with zeros in the holes, and where they are known."""
    vectors, whole = np.nan_to_num(values[..., :3].astype(np.float32), posinf=0, neginf=0), values.dtype.kind != "f"
    if whole:
        vectors = vectors / (np.iinfo(values.dtype).max / 2) - (values.dtype.kind == "u")
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    # In a picture, neither black nor mid-grey is a unit vector.
    known = np.abs(lengths - 1) < LENGTH_SLACK if whole else (lengths > 1e-6) & np.isfinite(values).all(axis=-1)
    if values.shape[-1] == 4:
        known &= values[..., 3] > 0
    return vectors * (known / lengths.clip(1e-6))[..., None], known


def _stored(pixels: Pixels) -> np.ndarray:
    values = pixels.values if pixels.palette is None else pixels.palette[pixels.values]
    require(values.ndim == 3 and values.dtype.kind != "b", "has one channel. Normals have three.")
    return values


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(dim=-3, keepdim=True) + 1e-12).rsqrt()


class Normals(PixelTask):
    """Each pixel has a unit vector. Targets and predictions keep the files' own axes."""

    headline = with_intervals = ("mean_angle", "median_angle", "within_30")
    shows: ClassVar[dict[str, type[Exhibit]]] = {"angles": Chart}

    def __init__(self, axes: str | None = None, save_as: Literal["png", "npy"] | None = None, **kwargs: Any) -> None:
        """
        Args:
            axes: Where the three channels point in the picture: right or left, up or down, and toward or away from
                the viewer, in their order. Default: "right up toward", as in OpenGL.
            save_as: What `predict` writes. Default: as the labels.
        """
        super().__init__(**kwargs)
        self.axes, self.save_as = axes, save_as
        words = self._words()
        require(
            len(words) == 3 and set(words) <= set(DIRECTIONS) and np.linalg.det(self._basis()),
            f'axes takes right or left, up or down, and toward or away, such as "{DEFAULT_AXES}", but is {axes!r}.',
        )

    def _words(self) -> list[str]:
        return (self.axes or DEFAULT_AXES).lower().replace(",", " ").split()

    def _basis(self) -> np.ndarray:
        """From the files' channels to right, down and away."""
        return np.array([DIRECTIONS[word] for word in self._words()], np.float32).T

    @staticmethod
    def inspect(pixels: Pixels) -> dict[str, Any]:
        stored = _stored(pixels)
        vectors, known = _vectors(stored)
        whole = stored.dtype.kind != "f"
        if whole:
            coloured = np.ptp(stored[..., :3], axis=-1) > 0.02 * np.iinfo(stored.dtype).max
            fitting = (known & coloured).sum() >= 0.8 * coloured.sum()
        else:  # such as a picture's 0 to 1, or 0 to 255
            lengths = np.linalg.norm(stored[known], axis=-1)
            fitting = not known.any() or stored[known].min() < 0 or np.mean(np.abs(lengths - 1) < 0.02) > 0.8
        require(fitting, "does not hold unit vectors. Give floats from -1 to 1, or a picture of (normal + 1) / 2.")
        return {"whole": whole, "pixels": int(known.sum()), "sum": vectors.sum(axis=(0, 1), dtype=np.float64).tolist()}

    def learn(self, labels: list[Label]) -> None:
        files = [label.contents for label in labels]
        pixels = sum(own["pixels"] for own in files)
        require(pixels, "The training rows' normals hold only holes.")
        mean = np.sum([own["sum"] for own in files], axis=0) / pixels
        # Visible surfaces face the camera, and lean left as much as right.
        require(
            self.axes or abs(mean[0]) < max(abs(mean[2]), 0.2),
            f"The normals' mean is {mean.round(2).tolist()}, so their axes are not {DEFAULT_AXES!r}. State `axes`.",
        )
        self.axes = " ".join(self._words())
        self.save_as = self.save_as or ("png" if all(own["whole"] for own in files) else "npy")

    def blank(self, size: Size) -> np.ndarray:
        return np.zeros((3, *size), np.float32)

    def target(self, pixels: Pixels, view: View, size: Size) -> np.ndarray:
        sampled, inside = view.sample(_stored(pixels), size)
        basis, turn = self._basis(), np.eye(3, dtype=np.float32)
        turn[:2, :2] = view.turn
        return np.tensordot(basis.T @ turn @ basis, _vectors(sampled)[0], axes=(1, 2)) * inside

    @property
    def outputs(self) -> list[str]:
        return self._words()

    def labelled_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        predicted = _unit(resized(outputs.contiguous(), targets.shape[2:]))
        return mean_where((targets != 0).any(dim=1), 1 - (predicted * targets).sum(dim=1))

    def as_target(self, outputs: Tensor) -> Tensor:
        return _unit(outputs)

    def sums(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The total angle, then a histogram of the angles."""
        chords = (_unit(outputs) - target).square().sum(dim=0).sqrt()[(target != 0).any(dim=0)]
        angles = 2 * (chords / 2).clamp_max(1).asin().rad2deg()  # acos would be imprecise near zero
        bins = (angles.nan_to_num() * BINS_PER_DEGREE).long().clamp_max(180 * BINS_PER_DEGREE - 1)
        return torch.cat([angles.sum()[None], bins.bincount(minlength=180 * BINS_PER_DEGREE)])

    def figures(self, sums: np.ndarray) -> dict[str, float]:
        pixels = sums[1:].sum()
        mean, below = float(sums[0] / pixels), np.append(0, sums[1:].cumsum()) / pixels
        median = float(np.interp(0.5, below, np.arange(len(below)) / BINS_PER_DEGREE)) if pixels else np.nan
        within = {f"within_{limit}": float(below[round(limit * BINS_PER_DEGREE)]) for limit in LIMITS}
        return {"score": 1 - mean / 90, "mean_angle": mean, "median_angle": median, **within}

    def exhibits(self, outputs: Tensor, targets: Tensor) -> dict[str, Exhibit]:
        counts = outputs[:, 2:].double().sum(dim=0).view(-1, BINS_PER_DEGREE).sum(dim=1)
        shares = [0.0, *(counts.cumsum(dim=0) / counts.sum().clamp_min(1))[:90].tolist()]
        series = Series("pixels", list(range(len(shares))), shares)
        return {"angles": Chart("Pixels within an angle", "degrees", "share", [series])}

    def badness(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs[:, 1] / outputs[:, 2:].sum(dim=1)

    def captions(self, outputs: Tensor, targets: Tensor) -> list[tuple[str, str]]:
        return [("normals", f"off by {angle:.0f}°") for angle in self.badness(outputs, targets).tolist()]

    def colours(self, target: Tensor, truth: Tensor) -> Tensor:
        return 127.5 * (target + 1)

    def with_mirrored(self, outputs: Tensor, mirrored: Tensor) -> Tensor:
        signs = outputs.new_tensor(1 - 2 * np.abs(self._basis()[0])).view(3, 1, 1)
        return super().with_mirrored(_unit(outputs), _unit(mirrored) * signs)

    def as_label(self, target: np.ndarray) -> np.ndarray:
        return target.transpose(1, 2, 0)

    def pack(self, prediction: np.ndarray) -> tuple[str, bytes]:
        if self.save_as == "npy":
            return as_npy(prediction)
        return as_png((127.5 * (prediction + 1)).round().astype(np.uint8))

    def exported(self, outputs: Tensor) -> Tensor:
        return _unit(outputs)

    def export_metadata(self) -> dict[str, Any]:
        return {"axes": self.outputs}
