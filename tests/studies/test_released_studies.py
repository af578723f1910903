"""A study that a released Stitchwork began is found again, keeps its trials and goes on."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tests.helpers import REPOSITORY, model_settings
from tests.studies.watching import read_notes, watched

import stitchwork

RELEASES = ["c0b3e77"]  # one commit for each version of the stored formats

SPACE = {"model.lr": {"min": 1e-3, "max": 1e-2, "log": True}, "model.head_layers": [[], [8]], "folds": 2}
ARMS = {"seeds": 1, "depths": 0}
SCRIPT = """
import contextlib, gc, pathlib, sys
gc.disable()
import stitchwork.studies.compare, stitchwork.studies.tune
gc.freeze()
assert stitchwork.__file__.startswith(sys.path[0])
stitchwork.studies.compare.write_page = stitchwork.studies.tune.write_page = lambda *_: None
config = stitchwork.load_config(*{configs!r})
stitchwork.compare(config, cross_stitch=False, **{arms!r})
stitchwork.tune(config, space={space!r}, trials=1)
pathlib.Path("signal").write_text("{stop}")
with contextlib.suppress(stitchwork.StitchworkError):
    stitchwork.tune(config, space={space!r}, trials=2)
"""


def read(file):
    return json.loads(Path(file).read_text())


@pytest.mark.parametrize("commit", RELEASES)
def test_released_studies_are_continued_and_extended(commit, config, no_plots):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "x"], input=archive.stdout, check=True)
    config["data"] |= {
        "size": 8,
        "batch_size": 48,
        "augment": None,
        "tasks": {"ink": "Multiclass", "tilt": "Regression"},
    }
    network = model_settings("CrossStitch", backbone="small_cnn", backbone_args={"depth": 2})
    configs = [config | network, watched("Notes", "SignalOnce")]
    Path("src/then.py").write_text(SCRIPT.format(configs=configs, arms=ARMS, space=SPACE, stop=int(signal.SIGTERM)))
    subprocess.run([sys.executable, "src/then.py"], check=True, env=os.environ | {"PYTHONPATH": str(REPOSITORY)})
    config = stitchwork.load_config(*configs)  # the same command, and so today's defaults
    comparison, search = sorted(Path.cwd().glob("runs/*-*"))

    then = read(comparison / "compare.json")["arms"]
    assert stitchwork.compare(config, **ARMS) == comparison
    now = read(comparison / "compare.json")["arms"]
    assert len(read_notes(comparison)) == 3 + 2  # only the cross-stitches train, one from the release's weights
    assert now["warm cross-stitch"]["failed"] == 0
    for arm in ("alone", "shared"):
        assert (now[arm]["tasks"], now[arm]["training"]) == (then[arm]["tasks"], then[arm]["training"])

    (first,) = read(search / "tune.json")["trials"]
    assert stitchwork.tune(config, space=SPACE, trials=2) == search
    trials, notes = read(search / "tune.json")["trials"], read_notes(search)
    assert trials[0] == first and trials[1]["state"] == "complete"
    assert [note["step"] for note in notes] == [0, 0, 0, 3, 0]  # the stopped fold goes on from its save
    assert [note["val"] for note in notes[3:]] == [note["val"] for note in notes[:2]]  # the folds are the release's
