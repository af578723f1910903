"""What a released Stitchwork stored still opens, scores the same and trains on."""

import subprocess
import sys

import pandas as pd
import pytest
from tests.helpers import REPOSITORY, model_settings, read_metrics

import stitchwork

RELEASES = ["029309c", "c0b3e77"]  # one commit for each version of the stored formats

SCRIPT = """
import sys, stitchwork
assert stitchwork.__file__.startswith(sys.path[0])
folder = stitchwork.fit(*{configs!r})
stitchwork.predict(folder / "best.ckpt", {table!r}, "then.csv", probabilities=True)
"""


@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_run_opens_and_is_extended(commit, config, table, tmp_path):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, check=True)
    configs = [config, model_settings("CrossStitch", unfreeze=0.4), {"trainer": {"max_epochs": 1}}]
    (tmp_path / "src/then.py").write_text(SCRIPT.format(configs=configs, table=str(table)))
    subprocess.run([sys.executable, tmp_path / "src/then.py"], check=True, capture_output=True)

    folder = (tmp_path / "runs/latest").resolve()
    assert stitchwork.validate(folder / "last.ckpt")["val/ink/count"] == read_metrics(folder)["val/ink/count"]
    stitchwork.predict(folder / "best.ckpt", table, "now.csv", probabilities=True)
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("then.csv"), atol=1e-3)
    assert stitchwork.fit(*configs, {"trainer": {"max_epochs": 2}}) == folder
