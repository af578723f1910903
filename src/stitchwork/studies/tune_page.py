"""Showing a search: as trials.csv, in plots and as tune.html."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stitchwork.files import atomic_write, csv_bytes, write_text
from stitchwork.reports.drawing import render
from stitchwork.studies.costs import duration
from stitchwork.studies.figures import BLUE, GREY, ORANGE, panels, save_figures, short
from stitchwork.studies.space import Range, Space

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE = "baseline"
MARKS = {"complete": {"marker": "o", "color": BLUE}, "pruned": {"marker": "x", "color": GREY}}

Record = dict[str, Any]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def write_table(file: Path, records: list[Record], metric: str) -> None:
    rows = [
        {
            "trial": own["trial"],
            "state": own["state"],
            metric: own["value"],
            **{key: as_text(value) for key, value in own["settings"].items()},
            **{f"fold {fold}": value for fold, value in enumerate(own["by_fold"], 1) if len(own["by_fold"]) > 1},
            **{key: value for key, value in own["scores"].items() if key.endswith("/score") and key != metric},
            "seconds": own["seconds"] and round(own["seconds"], 1),
            "error": own["error"] or "",
        }
        for own in records
    ]
    with atomic_write(file) as opened:
        opened.write(csv_bytes(pd.DataFrame(rows)))


def write_page(folder: Path, findings: dict[str, Any], space: Space) -> Path:
    scored = [own for own in findings["trials"] if own["value"] is not None]
    drawings = {"history": _history, "parameters": _parameters}
    plots = save_figures(
        folder, {name: partial(draw, scored, findings["best"], space) for name, draw in drawings.items()}
    )
    ranked = sorted(scored, key=lambda own: (own["state"], -own["value"] if space.maximise else own["value"]))
    helpers = {"as_text": as_text, "duration": duration}
    write_text(
        folder / "tune.html", render("tune.html", study=folder.name, plots=plots, ranked=ranked, **helpers, **findings)
    )
    return folder / "tune.html"


def _history(records: list[Record], best: Record, space: Space, figure: "Figure") -> None:
    by_trial, within = panels(figure, 2, 4.6, 2.9)
    searched = [own for own in records if own["trial"] != BASELINE]
    _scatter(by_trial, searched, [int(own["trial"]) for own in searched], best)
    complete = [own for own in searched if own["state"] == "complete"]
    so_far = (np.maximum if space.maximise else np.minimum).accumulate([own["value"] for own in complete])
    by_trial.step(
        [int(own["trial"]) for own in complete], so_far, where="post", color=ORANGE, linewidth=1, label="best so far"
    )
    if records[0]["trial"] == BASELINE:
        by_trial.axhline(records[0]["value"], color="black", linewidth=1, linestyle=":", label=BASELINE)
    by_trial.set(xlabel="trial", ylabel=short(space.metric))
    by_trial.locator_params(axis="x", integer=True)
    for own in sorted(records, key=lambda own: own is best):
        steps, values = np.reshape(own["curve"], (-1, 2)).T
        colour = ORANGE if own is best else MARKS[own["state"]]["color"]
        within.plot(steps / 100, values, ".-", color=colour, linewidth=1, markersize=3, alpha=1 if own is best else 0.6)
    within.set(xlabel="folds trained" if space.folds else "share of the run", ylabel="value so far")
    figure.legend(*by_trial.get_legend_handles_labels(), loc="outside upper center", ncols=5)


def _parameters(records: list[Record], best: Record, space: Space, figure: "Figure") -> None:
    records = [own for own in records if own["trial"] != BASELINE]
    grid = panels(figure, len(space.parameters), 3.1, 2.6, sharey=True)
    for axes, (key, parameter) in zip(grid, space.parameters.items(), strict=True):
        places = [own["settings"][key] for own in records]
        if not isinstance(parameter, Range):
            names = list(map(as_text, parameter))
            spread = np.random.default_rng(0).uniform(-0.12, 0.12, len(places))  # so that equal scores show
            places = [names.index(as_text(own)) + offset for own, offset in zip(places, spread, strict=True)]
            tilt = {"rotation": 30, "ha": "right"} if len("".join(names)) > 30 else {}
            axes.set_xticks(range(len(names)), [short(name, 20) for name in names], **tilt)
            axes.set_xlim(-0.5, len(names) - 0.5)
        elif parameter.log:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("{x:g}" if parameter.max < 10 * parameter.min else "")
        _scatter(axes, records, places, best)
        axes.set_xlabel(short(key.replace("init_args.", ""), 40))
    figure.supylabel(short(space.metric), fontsize="medium")


def _scatter(axes: Any, records: list[Record], places: list[Any], best: Record) -> None:
    for state, marks in MARKS.items():
        if points := [(x, own["value"]) for x, own in zip(places, records, strict=True) if own["state"] == state]:
            axes.scatter(*zip(*points, strict=True), s=22, label=state, **marks)
    if best in records:
        axes.scatter(places[records.index(best)], best["value"], s=60, color=ORANGE, zorder=3, label="best")
