"""Exhibits as HTML with inline SVG. The templates escape all text, so users' labels stay text."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.ticker import EngFormatter, MaxNLocator

from stitchwork.reports.console import figure


@dataclass
class Axis:
    """Maps values onto the stretch of the picture from `start` to `end`."""

    values: list[float]
    start: float
    end: float

    def __post_init__(self) -> None:
        locator = MaxNLocator(5, steps=[1, 2, 5, 10])
        low, high = locator.nonsingular(min(self.values, default=0), max(self.values, default=1))
        self.ticks = list(map(float, locator.tick_values(low, high)))

    def place(self, values: Any) -> Any:
        return np.interp(values, [self.ticks[0], self.ticks[-1]], [self.start, self.end]).round(1).tolist()

    def label(self, tick: float) -> str:
        large = max(map(abs, self.ticks)) >= 10_000
        return EngFormatter(sep="")(tick) if large else f"{tick:z.6g}"


def _cell(value: str | float | None) -> str:
    if value is None:
        return "–"
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else figure(value)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stitchwork.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(Axis=Axis, zip=zip)
    environment.filters["cell"] = _cell
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
