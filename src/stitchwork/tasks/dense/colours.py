"""Colours for drawing labels on photos."""

import colorsys

import numpy as np

GOLDEN_STEP = 0.618


def class_colours(count: int) -> np.ndarray:
    """RGB of 0–255, in which classes that are close in number are far apart in hue."""
    colours = [colorsys.hsv_to_rgb((0.6 + GOLDEN_STEP * i) % 1, 0.9, (1.0, 1.0, 0.65)[i % 3]) for i in range(count)]
    return (255 * np.array(colours)).astype(np.uint8)
