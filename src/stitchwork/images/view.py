"""Where a photo lies in the network's input, so that labels can follow it there and predictions can return."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

WHOLE = (0.0, 0.0, 1.0, 1.0)
ORIENTATIONS = {
    1: [[1, 0], [0, 1]],
    2: [[-1, 0], [0, 1]],
    3: [[-1, 0], [0, -1]],
    4: [[1, 0], [0, -1]],
    5: [[0, 1], [1, 0]],
    6: [[0, -1], [1, 0]],
    7: [[0, -1], [-1, 0]],
    8: [[0, 1], [-1, 0]],
}
"""For each EXIF orientation, what makes the stored picture upright."""
MIRRORED, UPSIDE_DOWN = 2, 4


@dataclass(frozen=True)
class View:
    """A map from one picture to another. In both, x runs right and y down, from 0 at one edge to 1 at the other."""

    matrix: np.ndarray = field(default_factory=lambda: np.eye(3))
    turn: np.ndarray = field(default_factory=lambda: np.eye(2))  # the flips and rotations alone
    window: tuple[float, ...] = WHOLE  # what cropping has left of the first picture: left, top, right, bottom

    @classmethod
    def of_box(cls, left: float, top: float, right: float, bottom: float) -> Self:
        """That box fills the new picture. Where it reaches beyond the old one, there is padding."""
        inverse = np.array([[right - left, 0, left], [0, bottom - top, top], [0, 0, 1]])
        return cls(np.linalg.inv(inverse), window=tuple(np.clip([left, top, right, bottom], 0, 1)))

    @classmethod
    def oriented(cls, orientation: int) -> Self:
        turn = np.array(ORIENTATIONS[orientation], dtype=float)
        return cls(_about_centre(turn), turn)

    @classmethod
    def rotated(cls, degrees: float, size: tuple[int, int]) -> Self:
        """Anticlockwise, in a picture of that height and width."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        turn, pixels = np.array([[cos, sin], [-sin, cos]]), np.diag(size[::-1])
        return cls(_about_centre(np.linalg.inv(pixels) @ turn @ pixels), turn)

    def then(self, later: Self) -> Self:
        """Both in turn. Only the later may be slanted."""
        theirs = move_boxes(np.array([later.window]), np.linalg.inv(self.matrix))
        window = tuple(clip_boxes(theirs, self.window)[0])
        return replace(self, matrix=later.matrix @ self.matrix, turn=later.turn @ self.turn, window=window)

    def sample(self, values: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """The nearest of `values` for each pixel of a new picture of that size, and which pixels are not padding."""
        across, down = pixel_centres(size[1])[None], pixel_centres(size[0])[:, None]
        (a, b, c), (d, e, f), _ = np.linalg.inv(self.matrix)
        slanted = bool(b or d)
        x, y = (a * across + b * down + c, d * across + e * down + f) if slanted else (a * across + c, e * down + f)
        left, top, right, bottom = self.window
        inside = ((x >= left) & (x <= right)) & ((y >= top) & (y <= bottom))
        rows, columns = (
            (at * side).astype(int).clip(0, side - 1) for at, side in zip((y, x), values.shape, strict=False)
        )
        return values[rows, columns] if slanted else values[rows[:, 0]].take(columns[0], axis=1), inside


def pixel_centres(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def move_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The upright boxes around the moved corners of `boxes`, which are shaped (boxes, [left, top, right, bottom])."""
    corners = boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def clip_boxes(boxes: np.ndarray, window: tuple[float, ...] = WHOLE) -> np.ndarray:
    return boxes.clip(window[:2] * 2, window[2:] * 2)


def _about_centre(linear: np.ndarray) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, :2], matrix[:2, 2] = linear, 0.5 - linear @ [0.5, 0.5]
    return matrix
