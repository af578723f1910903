"""The CPU time that calibration and report.html add to the DenseNet recipe on BRACOL."""

import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from runs import arguments

import stitchwork

RECIPE = Path(__file__).parents[1] / "configs/bracol.yaml"

if __name__ == "__main__":
    options, fitting, spent = arguments(__doc__), import_module("stitchwork.training.fit"), []
    finish_run = fitting.finish_run

    def timed(*args: Any) -> None:
        started = time.process_time()
        finish_run(*args)
        spent.append(time.process_time() - started)

    with tempfile.TemporaryDirectory() as root, patch.object(fitting, "finish_run", timed):
        data = {"table": str(options.data / "bracol/leaves.csv"), "workers": 0}
        started = time.process_time()
        run = stitchwork.fit(
            RECIPE, {"data": data, "trainer": {"default_root_dir": root}, "wandb": {"mode": "offline"}}
        )
        rest = time.process_time() - started - spent[0]
        size = (run / "report.html").stat().st_size
    print(f"{spent[0]:.1f} s on top of {rest:.0f} s ({spent[0] / rest:.1%}), for a report of {size / 1e6:.2f} MB")
