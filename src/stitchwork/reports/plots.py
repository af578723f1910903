"""The range test's plot, drawn without a display."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANGE_TEST_PLOT = "lr_find.png"


def range_test_figure(
    rates: Sequence[float], total: Sequence[float], by_task: Mapping[str, Sequence[float]], suggestion: float
) -> "Figure":
    from matplotlib.figure import Figure  # slow to import, and most commands draw nothing

    figure = Figure(figsize=(10, 4), dpi=120, layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    left.plot(rates, total, color="black")
    lines = [right.plot(rates, losses)[0] for losses in by_task.values()]
    names = [name if _drawable(name) else f"task {number}" for number, name in enumerate(by_task, 1)]
    legend = figure.legend(lines, names, loc="outside right upper", frameon=False, ncols=1 + len(lines) // 16)
    for text in legend.get_texts():
        text.set_parse_math(False)
    for axes, title, curves in ((left, "Total loss", [total]), (right, "Loss by task", list(by_task.values()))):
        marker = axes.axvline(suggestion, color="tab:red", linestyle="--", linewidth=1)
        highest_start = max(max(curve[: len(curve) // 4 + 1]) for curve in curves)
        axes.set(xscale="log", xlabel="learning rate of the heads", title=title, ylim=(0, 1.4 * highest_start or None))
        axes.spines[["top", "right"]].set_visible(False)
    left.legend([marker], [f"suggestion: {suggestion:.2g}"], frameon=False)
    return figure


def _drawable(text: str) -> bool:
    """Whether the font has every character. It would draw a box for one that it lacks, as for Chinese."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    return all(font.get_char_index(ord(character)) for character in text)
