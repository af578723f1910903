"""The `lr_find` command."""

from datetime import datetime
from pathlib import Path

from stitchwork.ranks import on_every_rank, on_first_rank
from stitchwork.reports.console import say
from stitchwork.reports.plots import RANGE_TEST_PLOT
from stitchwork.training.config import Config, load_config
from stitchwork.training.prepare import build, prepare
from stitchwork.training.range_test import RangeTest, run_range_test
from stitchwork.training.trainer import processes


def lr_find(*configs: str | Path | Config) -> RangeTest:
    """Run a learning-rate range test, plot it and suggest a rate."""
    config = load_config(*configs)
    data, model = prepare(config)
    with processes(config["trainer"]):
        on_every_rank(lambda: build(model, data, config))
        result = run_range_test(model, data, config)
        folder = Path(config["trainer"]["default_root_dir"] or ".") / f"{datetime.now():%Y%m%d-%H%M%S}-lr_find"
        on_first_rank(lambda: result.save(folder))
    say(f"Suggested lr: {result.suggestion:g}\nPlot: {folder / RANGE_TEST_PLOT}")
    return result
