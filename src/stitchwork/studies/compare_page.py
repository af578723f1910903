"""Showing a comparison: in the terminal, in plots and as compare.html. All of it is drawn from compare.json's data."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.table import Table

from stitchwork.files import write_text
from stitchwork.reports.console import figure as number
from stitchwork.reports.drawing import render
from stitchwork.studies.arms import ALONE
from stitchwork.studies.costs import duration
from stitchwork.studies.figures import BLUE, GREEN, GREY, RED, panels, save_figures, short
from stitchwork.studies.intervals import BETTER, UNCLEAR, WORSE
from stitchwork.studies.recommendation import points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Findings = dict[str, Any]

COLOURS = {BETTER: GREEN, WORSE: RED, UNCLEAR: BLUE}
GAIN_TITLE = "gain over training alone, in points"
MOST_UNITS = 6
MOST_NUMBERED = 8  # tasks, beyond which a matrix has no room for numbers


def gains_table(findings: Findings) -> Table:
    table = Table("arm", "score", "gain in points (95%)", "parameters", "latency", box=None)
    for column in table.columns:
        column.overflow = "fold"
    for name, arm in findings["arms"].items():
        table.add_row(
            name, number(arm["score"]), points(arm["gain"]), f"{arm['parameters']:,}", f"{number(arm['latency_ms'])} ms"
        )
    return table


def write_page(folder: Path, findings: Findings) -> Path:
    drawings = {"gains": _gains, "depth": _depth, "affinity": _affinity, "stitches": _stitches}
    # The last two have something to show only if pairs or stitches were trained.
    plots = save_figures(
        folder, {name: partial(draw, findings) for name, draw in drawings.items() if findings.get(name, True)}
    )
    page = render("compare.html", study=folder.name, plots=plots, points=points, duration=duration, **findings)
    write_text(folder / "compare.html", page)
    return folder / "compare.html"


def _gains(findings: Findings, figure: "Figure") -> None:
    arms = {name: arm for name, arm in findings["arms"].items() if name != ALONE}
    by_panel = [(short(task), [arm["tasks"][task]["gain"] for arm in arms.values()]) for task in findings["tasks"]]
    by_panel.append(("mean of the tasks", [arm["gain"] for arm in arms.values()]))
    grid = panels(figure, len(by_panel), 3.2, 0.7 + 0.28 * len(arms), sharey=True)
    for axes, (title, gains) in zip(grid, by_panel, strict=True):
        axes.axvline(0, color=GREY, linewidth=1)
        for place, gain in enumerate(gains):
            if gain:
                colour = COLOURS[gain["verdict"]]
                for key, width in (("simultaneous", 0.8), ("interval", 2.6)) if gain["interval"] else ():
                    axes.plot(100 * np.array(gain[key]), [place, place], color=colour, linewidth=width)
                axes.plot(100 * gain["value"], place, "o", color=colour, markeredgecolor="white", markersize=7)
        low, high = axes.get_xlim()  # with two seeds, the thin lines can dwarf all else
        reach = 250 * max([0.01, *(abs(end) for gain in gains if gain for end in gain["interval"] or [gain["value"]])])
        axes.set_xlim(max(low, -reach), min(high, reach))
        axes.set(title=title, ylim=(len(arms) - 0.5, -0.5))
        axes.set_yticks(range(len(arms)), map(short, arms))
    figure.supxlabel(GAIN_TITLE, fontsize="medium")


def _depth(findings: Findings, figure: "Figure") -> None:
    line = {name: arm for name, arm in findings["arms"].items() if arm["kind"] in ("branch", "shared")}
    start = findings["arms"][ALONE]["depth"]
    for axes, task in zip(panels(figure, len(findings["tasks"]), 3.2, 2.4), findings["tasks"], strict=True):
        gains = [(arm["depth"], gain) for arm in line.values() if (gain := arm["tasks"][task]["gain"])]
        depths = [start, *(depth for depth, _ in gains)]
        axes.axhline(0, color=GREY, linewidth=1)
        axes.plot(depths, [0, *(100 * gain["value"] for _, gain in gains)], "o-", color=BLUE)
        for depth, gain in gains:
            if gain["interval"]:
                axes.plot([depth, depth], 100 * np.array(gain["interval"]), color=COLOURS[gain["verdict"]])
        axes.set_title(short(task))
        ends = {start: "\nalone", 1.0: "\nshared"}
        axes.set_xticks(depths, [f"{depth:.2f}{ends.get(depth, '')}" for depth in depths])
    figure.supxlabel("share of the backbone's layers before the tasks part", fontsize="medium")
    figure.supylabel("gain, in points", fontsize="medium")


def _affinity(findings: Findings, figure: "Figure") -> None:
    names = list(findings["tasks"])
    gains = [[findings["affinity"][task].get(partner) for partner in names] for task in names]
    values = np.array([[100 * gain["value"] if gain else np.nan for gain in row] for row in gains])
    # Scaled to the intervals, so that noise stays pale.
    bounds = [abs(bound) for row in gains for gain in row if gain for bound in gain["interval"] or [gain["value"]]]
    reach = 100 * max([0.01, *bounds])
    side = 1.8 + 0.55 * len(names)
    (axes,) = panels(figure, 1, side, side)
    image = axes.imshow(values, cmap="RdBu", vmin=-reach, vmax=reach)
    for (row, column), value in np.ndenumerate(values):
        if gain := gains[row][column]:
            text = f"{value:+z.1f}{'*' * (gain['verdict'] != UNCLEAR)}"
            _write_in_cell(axes, row, column, text, abs(value) / reach)
    _name_axes(axes, names)
    axes.set(ylabel="the gain of", xlabel="when trained with")
    figure.colorbar(image, label="points", shrink=0.8)


def _stitches(findings: Findings, figure: "Figure") -> None:
    names, stitches = list(findings["tasks"]), findings["stitches"]
    across, side = min(max(map(len, stitches.values())), MOST_UNITS), 1.3 + 0.25 * len(names)
    grid = panels(figure, across * len(stitches), side, side, across, sharex=True, sharey=True)
    for row, (arm, units) in enumerate(stitches.items()):
        shown = [list(units)[at] for at in np.unique(np.linspace(0, len(units) - 1, across).round().astype(int))]
        for column, axes in enumerate(grid[row * across : (row + 1) * across]):
            if column >= len(shown):
                axes.set_axis_off()
                continue
            weights = np.array(units[shown[column]])
            axes.imshow(weights, cmap="RdBu", vmin=-1.2, vmax=1.2)
            for (y, x), value in np.ndenumerate(weights) if len(names) <= MOST_NUMBERED else ():
                _write_in_cell(axes, y, x, f"{value:z.2f}", abs(value), size=8)
            _name_axes(axes, names)
            axes.set_title(short(".".join(shown[column].split(".")[-2:]), 26), size=8)
        grid[row * across].set_ylabel(short(arm))
    figure.supxlabel("what each row's tower takes\nfrom each column's, after the stage above", fontsize="medium")


def _write_in_cell(axes: Any, row: int, column: int, text: str, darkness: float, **style: Any) -> None:
    axes.text(column, row, text, ha="center", va="center", color="white" if darkness > 0.6 else "black", **style)


def _name_axes(axes: Any, names: list[str]) -> None:
    axes.set_xticks(range(len(names)), map(short, names), rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), map(short, names))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
