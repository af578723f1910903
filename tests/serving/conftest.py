import shutil

import numpy as np
import pytest
from tests.helpers import read_cells, tiny_config

import stitchwork


@pytest.fixture(scope="session")
def calibrated_run(table, tmp_path_factory):
    """A run with fitted and with given temperatures and thresholds. Its table is `scenes/labels.csv` beside it."""
    home, random = tmp_path_factory.mktemp("calibrated"), np.random.default_rng(0)
    own = shutil.copytree(table.parent, home / "scenes") / table.name
    noise = {name: (random.random(120) < 0.36).astype(int) for name in ("heads", "tails")}
    read_cells(own).assign(**noise, split=["train"] * 40 + ["val"] * 70 + ["test"] * 10).to_csv(own, index=False)
    tasks = {
        "underlined": {"class_path": "Binary", "init_args": {"threshold": 0.3, "temperature": 2}},
        "coins": {"class_path": "Multilabel", "init_args": {"columns": list(noise)}},
    }
    config = tiny_config(own, home)
    config["data"] |= {"tasks": config["data"]["tasks"] | tasks, "resize": "pad", "size": [32, 48]}
    config["model"]["init_args"]["lr"] = 0.02
    return stitchwork.fit(config, {"trainer": {"max_epochs": 12, "check_val_every_n_epoch": 6}})


@pytest.fixture
def scenes(calibrated_run):
    return calibrated_run.parent / "scenes/labels.csv"


@pytest.fixture
def best(calibrated_run):
    return calibrated_run / "best.ckpt"
