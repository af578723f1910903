"""Temperatures and thresholds: found where the rows support them, and left alone where they do not."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from stitchwork import StitchworkError
from stitchwork.tasks import Binary, Multiclass, Multilabel

seeds = st.integers(0, 10**6)


def named(task):
    task.name = "y"
    return task


def drawn(seed, rows, width, shift=0.0):
    """Logits, and yes/no labels that follow them exactly."""
    random = torch.Generator().manual_seed(seed)
    logits = 1.5 * torch.randn(rows, width, generator=random) + shift
    return logits, torch.bernoulli(logits.sigmoid(), generator=random)


@settings(max_examples=10)
@given(seeds, st.sampled_from([0.5, 2.0, 3.0]))
def test_the_temperature_undoes_a_known_scale_and_changes_no_label(seed, scale):
    logits, flags = drawn(seed, 4000, 3)
    classes = torch.multinomial(logits.softmax(dim=1), 1, generator=torch.Generator().manual_seed(seed + 1))[:, 0]
    for task, outputs, targets in (
        (Multiclass(classes=list("abc")), logits, classes.float()),
        (Binary(classes=["no", "yes"], threshold=0.5), logits[:, :1], flags[:, 0]),
        (Multilabel(classes=list("abc"), thresholds=[0.5] * 3), logits, flags),
    ):
        before, labels = named(task).metrics(scale * outputs, targets), task.decode(scale * outputs)["y"]
        task.calibrate(scale * outputs, targets)
        assert task.temperature == pytest.approx(scale, rel=0.12)
        assert task.metrics(scale * outputs, targets)["ece"] < before["ece"] / 2
        assert task.decode(scale * outputs)["y"] == labels


def test_the_calibration_error_weights_each_bins_gap_by_its_rows():
    outputs = torch.tensor([0.95] * 6 + [0.35] * 4).logit()[:, None]
    targets = torch.tensor([1, 1, 1, 0, 0, 0, 0, 0, 0, 1.0])
    error = Binary(classes=["no", "yes"]).metrics(outputs, targets)["ece"]
    assert error == pytest.approx(0.6 * (0.95 - 0.5) + 0.4 * (0.75 - 0.65), abs=1e-6)


def test_few_rows_change_nothing():
    logits, flags = drawn(0, 39, 2, shift=-1)
    task = Multilabel(classes=["a", "b"])
    task.calibrate(5 * logits, flags)
    assert (task.temperature, task.thresholds) == (1, [0.5, 0.5])


def test_a_split_without_mistakes_does_not_make_the_model_certain():
    targets, task = (torch.arange(60) % 2).float(), named(Binary(classes=["no", "yes"]))
    outputs = 2 * (2 * targets[:, None] - 1)
    task.calibrate(outputs, targets)
    assert task.threshold == 0.5
    assert 0.95 < task.decode(outputs)["y_confidence"].max() < 0.995


def test_a_sound_model_on_a_small_split_is_mostly_left_alone():
    tasks = [Binary(classes=["no", "yes"]) for _ in range(60)]
    for seed, task in enumerate(tasks):
        logits, flags = drawn(seed, 150, 1)
        task.calibrate(logits, flags[:, 0])
    assert np.mean([task.threshold == 0.5 for task in tasks]) > 0.85
    assert np.mean([task.temperature == 1 for task in tasks]) > 0.7


@settings(max_examples=10)
@given(seeds)
def test_thresholds_for_rare_labels_raise_f1_on_new_rows(seed):
    (logits, flags), (new_logits, new_flags) = (drawn(seed + own, 3000, 2, shift=-3) for own in (0, 1))
    flags[::3, 0] = torch.nan
    task = Multilabel(classes=["a", "b"])
    task.calibrate(logits, flags)
    expected = f1_score(new_flags, task.exported(new_logits) > torch.tensor(task.thresholds), average="macro")
    assert task.metrics(new_logits, new_flags)["f1"] == pytest.approx(expected)
    assert expected > f1_score(new_flags, new_logits > 0, average="macro") + 0.05


@pytest.mark.parametrize("make", [lambda: Binary(threshold=1), lambda: Multiclass(temperature=0)])
def test_impossible_settings_are_refused(make):
    with pytest.raises(StitchworkError):
        make()
