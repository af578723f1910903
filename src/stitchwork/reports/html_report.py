"""report.html: one file that needs no network and runs no script."""

import base64
import json
from contextlib import suppress
from pathlib import Path

from stitchwork.files import write_text
from stitchwork.models import MultiTaskModel
from stitchwork.reports.drawing import render
from stitchwork.reports.history import read_history
from stitchwork.reports.plots import RANGE_TEST_PLOT
from stitchwork.reports.review import Review
from stitchwork.reports.run_exhibits import Curves, sharing_by_depth

SPLIT_TITLES = {"test": "Test", "val": "Validation"}  # the first that has been scored leads


def write_report(file: Path, model: MultiTaskModel, epoch: int, step: int, reviews: dict[str, Review]) -> None:
    """Write the report for the model that was saved at `step`, keeping the other split if it is of that model."""
    store = file.with_name(f".{file.stem}.json")
    with suppress(OSError, ValueError, KeyError):
        earlier = json.loads(store.read_bytes())
        reviews = (earlier["reviews"] if earlier["step"] == step else {}) | reviews
    plot = file.with_name(RANGE_TEST_PLOT)
    page = render(
        "report.html",
        run=file.resolve().parent.name,
        model=model,
        epoch=epoch,
        step=step,
        reviews={title: reviews[split] for split, title in SPLIT_TITLES.items() if split in reviews},
        curves=Curves(read_history(file.parent)),
        sharing=sharing_by_depth(model),
        range_test=base64.b64encode(plot.read_bytes()).decode() if plot.exists() else None,
    )
    write_text(store, json.dumps({"step": step, "reviews": reviews}, default=float))
    write_text(file, page)
