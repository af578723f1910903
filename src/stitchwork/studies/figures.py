"""What the studies' plots share."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from stitchwork.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY = "#1f5fae", "#d9730d", "#2b8a5b", "#b3261e", "#8a94a3"
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text
    "svg.fonttype": "none",  # so that the browser's fonts show any script
}


def save_figures(folder: Path, drawings: Mapping[str, Callable[["Figure"], None]]) -> dict[str, str]:
    """Writes `<name>.png` for each drawing, and returns them as addresses that hold SVG, for a page."""
    from matplotlib import rc_context  # slow to import, and most commands draw nothing
    from matplotlib.figure import Figure

    addresses = {}
    with rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, draw in drawings.items():
            draw(figure := Figure(layout="constrained"))
            with atomic_write(folder / f"{name}.png") as file:
                figure.savefig(file, format="png", dpi=130)
            figure.set_layout_engine("none")
            figure.savefig(svg := io.BytesIO(), format="svg")
            addresses[name] = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return addresses


def panels(figure: "Figure", count: int, width: float, height: float, across: int = 3, **options: bool) -> list:
    """`count` axes in rows, each of about that size in inches."""
    rows = -(-count // across)
    columns = -(-count // rows)
    figure.set_size_inches(columns * width + 1, rows * height + 0.4)
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)  # type: ignore[call-overload]
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def short(name: object, most: int = 28) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"…{text[1 - most :]}"
