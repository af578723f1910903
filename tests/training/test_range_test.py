import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tests.helpers import ACCELERATOR, TASKS, model_settings, read_weights

import stitchwork
from stitchwork.models import MultiTaskModel
from stitchwork.reports.history import read_history
from stitchwork.reports.plots import range_test_figure
from stitchwork.tasks import Regression
from stitchwork.training.range_test import RATES, RangeTest


def test_lr_find_sweeps_past_max_epochs_with_the_groups_ratios_kept(cli, config, tmp_path, monkeypatch):
    seen, hook = [], MultiTaskModel.on_before_optimizer_step

    def watch(self, optimizer):
        seen.append({group["part"]: group["lr"] for group in optimizer.param_groups})
        hook(self, optimizer)

    monkeypatch.setattr(MultiTaskModel, "on_before_optimizer_step", watch)
    settings = model_settings("CrossStitch", layer_decay=0.5, stitch_lr_ratio=3)
    said = cli("lr_find", config, settings, "--trainer.max_epochs=1").succeeded().out
    (file,) = tmp_path.glob("runs/*/lr_find.json")
    result = json.loads(file.read_text())
    assert len(seen) > 40 and [rates["heads"] for rates in seen] == RATES[: len(seen)]
    ratios = {
        (round(rates["backbone_1"] / rates["heads"], 6), round(rates["stitches"] / rates["heads"], 6)) for rates in seen
    }
    assert ratios == {(0.5, 3)}
    assert list(result["by_task"]) == list(TASKS) and f"{result['suggestion']:g}" in said
    assert Image.open(file.with_suffix(".png")).width > 500


def test_auto_trains_from_untouched_weights_at_a_rate_that_lowers_the_loss(config):
    automatic = stitchwork.fit(config, model_settings(lr="auto"), {"trainer": {"max_epochs": 4}})
    suggestion = json.loads((automatic / "lr_find.json").read_text())["suggestion"]
    losses = [row["train/loss"] for row in read_history(automatic) if "train/loss" in row]
    assert losses[-1] < 0.9 * losses[0]
    if ACCELERATOR == "cpu":
        by_hand = stitchwork.fit(config, model_settings(lr=suggestion), {"trainer": {"max_epochs": 4}})
        torch.testing.assert_close(*(read_weights(run / "last.ckpt") for run in (automatic, by_hand)), rtol=0, atol=0)


def test_a_negative_loss_does_not_end_the_sweep(config, monkeypatch):
    loss = Regression.loss
    monkeypatch.setattr(Regression, "loss", lambda *arguments: loss(*arguments) - 3)
    result = stitchwork.lr_find(config, {"data": {"tasks": {"tilt": "Regression"}}})
    assert result.total[0] < 0 and len(result.rates) > 40


def test_the_plot_numbers_a_task_whose_name_its_font_cannot_draw():
    figure = range_test_figure([1, 2], [2, 1], {"größe": [1, 1], "品種": [1, 0]}, 2)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["größe", "task 2"]


@pytest.mark.parametrize("seed", range(6))
def test_the_suggestion_finds_the_valley_through_noise_and_missing_labels(seed):
    random, exponents = np.random.default_rng(seed), np.log10(RATES)
    valley = np.interp(exponents, [-5, -3.5, -2, -0.5, 1], [2, 2, 0.5, 3, 9])
    losses = pd.DataFrame(valley[:, None] + random.normal(0, 0.2, (len(RATES), 2)), columns=["a", "b"])
    losses.loc[random.random(len(RATES)) < 0.5, "b"] = np.nan
    assert 4e-3 < RangeTest.from_losses(losses, [1.0, 1.0]).suggestion < 2e-2
