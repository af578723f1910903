"""What a user's own task may keep in its attributes."""

from pathlib import Path

import numpy as np
import pytest
from tests.helpers import read_metrics

import stitchwork
from stitchwork.tasks import Regression

LEARNT = {"numpy": {np.str_("a"): [np.float32(0.5), np.int64(2)]}, "array": np.zeros(2), "function": lambda: 0}


class Learner(Regression):
    def __init__(self, case: str = "numpy", learnt: dict | None = None, **kwargs):
        super().__init__(**kwargs)
        self.case, self.learnt = case, learnt

    def fit(self, cells):
        super().fit(cells)
        if self.case == "stray":
            self.stray = 1
        else:
            self.learnt = LEARNT[self.case]


def with_learner(config, case):
    config["data"]["tasks"] = {"tilt": {"class_path": f"{__name__}.Learner", "init_args": {"case": case}}}
    return config


def test_numpys_scalars_are_stored_as_pythons(config):
    run = stitchwork.fit(with_learner(config, "numpy"), {"trainer": {"max_steps": 1}})
    assert stitchwork.load_model(run / "best.ckpt").spec.tasks[0].learnt == {"a": [0.5, 2]}


@pytest.mark.parametrize(("case", "named"), [("array", "'learnt'"), ("function", "'learnt'"), ("stray", "'stray'")])
def test_what_a_checkpoint_could_not_rebuild_is_refused_before_training(cli, config, case, named):
    cli("fit", with_learner(config, case)).refused("Task 'tilt'", named)
    assert not list(Path().rglob("*.ckpt"))


class Reporter(Regression):
    def __init__(self, key: str = "score", **kwargs):
        super().__init__(**kwargs)
        self.key = key

    def metrics(self, outputs, targets):
        return {self.key: outputs.new_tensor(0.25)}


def test_metrics_may_be_tensors_but_must_hold_a_score(cli, config):
    config["trainer"]["max_steps"] = 1
    config["data"]["tasks"] = {"tilt": {"class_path": f"{__name__}.Reporter"}}
    assert read_metrics(stitchwork.fit(config))["val/tilt/score"] == 0.25
    cli("fit", config, "--data.tasks.tilt.init_args.key=other").refused("Task 'tilt'", "`score`")
