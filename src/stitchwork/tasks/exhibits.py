"""What a task has to show, as plain data. The report and W&B draw it without knowing the kind of task."""

import math
from dataclasses import dataclass, field


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[str | float | None]]  # None where undefined, which NaN becomes
    note: str = ""
    kind: str = field(default="table", init=False)

    def __post_init__(self) -> None:
        self.rows = [[None if isinstance(own, float) and math.isnan(own) else own for own in row] for row in self.rows]


@dataclass
class Matrix:
    """Each cell is shaded by its share of its row."""

    title: str
    row_title: str
    column_title: str
    row_names: list[str]
    column_names: list[str]
    cells: list[list[float]]
    note: str = ""
    kind: str = field(default="matrix", init=False)


@dataclass
class Series:
    name: str
    x: list[float]
    y: list[float]
    joined: bool = True  # a line, rather than loose points


@dataclass
class Chart:
    title: str
    x_title: str
    y_title: str
    series: list[Series]
    diagonal: bool = False  # both axes get one scale, and the line where they agree
    note: str = ""
    span: tuple[float, ...] = ()  # values that the x axis covers, whatever the points
    kind: str = field(default="chart", init=False)


Exhibit = Table | Matrix | Chart
