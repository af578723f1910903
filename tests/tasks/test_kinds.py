"""Each kind of task against independent calculations."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from torch.nn import functional

from stitchwork import StitchworkError
from stitchwork.data.spec import build_tasks
from stitchwork.tasks import Binary, Multiclass, Multilabel, Ordinal, Regression
from stitchwork.tasks.cells import as_flags, as_names, parse_numbers

seeds = st.integers(0, 10**6)


def fitted(task, **columns):
    cells = pd.DataFrame({name: [str(value) for value in values] for name, values in columns.items()}, dtype="str")
    task.name = "y"
    task.fit(cells)
    targets = task.encode(cells)
    task.prepare_loss(targets, np.ones(len(targets)))
    return task, torch.from_numpy(targets)


def noise(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@given(seeds)
def test_class_metrics_match_scikit_learn_over_the_classes_present(seed):
    truth = np.random.default_rng(seed).choice([0, 1, 3], 40)  # level 2 is only ever predicted
    task, targets = fitted(Ordinal(classes=[0, 1, 2, 3]), y=truth)
    outputs = noise(seed, 40, 4)
    figures, predicted = task.metrics(outputs, targets), outputs.argmax(dim=1).numpy()
    macro = {"labels": [0, 1, 3], "average": "macro", "zero_division": 0}
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "f1": metrics.f1_score(truth, predicted, **macro),
        "precision": metrics.precision_score(truth, predicted, **macro),
        "recall": metrics.recall_score(truth, predicted, **macro),
        "auroc": np.mean([metrics.roc_auc_score(truth == c, outputs.softmax(dim=1)[:, c]) for c in (0, 1, 3)]),
        "f1_3": metrics.f1_score(truth == 3, predicted == 3),
        "support_1": (truth == 1).sum(),
        "mae": np.abs(truth - predicted).mean(),
        "kappa": metrics.cohen_kappa_score(truth, predicted, labels=[0, 1, 2, 3], weights="quadratic"),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert math.isnan(figures["f1_2"]) and math.isnan(figures["recall_2"]) and figures["support_2"] == 0


def test_binary_outputs_between_zero_and_one_are_still_logits():
    task, targets = fitted(Binary(), y=["Yes", "no", "TRUE", "1", "0"])
    assert targets.tolist() == [1, 0, 1, 1, 0]
    outputs = torch.tensor([[0.1], [0.05], [0.2], [0.3], [0.15]])
    figures = task.metrics(outputs, targets)
    assert figures["accuracy"] == pytest.approx(0.6)
    assert figures["auroc"] == pytest.approx(metrics.roc_auc_score(targets, outputs))
    assert figures["average_precision"] == pytest.approx(metrics.average_precision_score(targets, outputs))
    expected = functional.binary_cross_entropy_with_logits(outputs[:, 0], targets, reduction="none")
    torch.testing.assert_close(task.loss(outputs, targets), expected)


@given(seeds, st.floats(0, 0.5), st.floats(0, 3))
def test_smoothed_and_focal_losses_follow_their_formulas(seed, smoothing, gamma):
    task, targets = fitted(Multiclass(label_smoothing=smoothing, focal_gamma=gamma), y="abcabc")
    outputs = 3 * noise(seed, 6, 3)
    right = outputs.softmax(dim=1)[range(6), targets.long()]
    plain = functional.cross_entropy(outputs, targets.long(), reduction="none", label_smoothing=smoothing)
    torch.testing.assert_close(task.loss(outputs, targets), (1 - right) ** gamma * plain, atol=1e-4, rtol=1e-3)


def test_the_focal_gradient_is_finite_at_certainty():
    task, targets = fitted(Multiclass(focal_gamma=0.5), y="ab")
    outputs = torch.tensor([[200.0, 0], [200.0, 0]], requires_grad=True)
    task.loss(outputs, targets).sum().backward()
    assert outputs.grad.isfinite().all()


def test_balanced_weights_equalise_classes_and_do_not_repeat_oversampling():
    task, targets = fitted(Multiclass(class_weights="balanced", label_smoothing=0), y="aaaaaabb")
    losses = task.loss(torch.zeros(8, 2), targets)
    assert losses[:6].sum().item() == pytest.approx(losses[6:].sum().item()) == pytest.approx(4 * math.log(2))
    task.class_weights = "balanced"
    task.prepare_loss(targets.numpy(), draws=np.array([2 / 3] * 6 + [2] * 2))
    assert task.class_weights == pytest.approx([1, 1])


def test_ordinal_levels_sort_as_numbers_and_far_mistakes_cost_more():
    task, targets = fitted(Ordinal(label_smoothing=0), y=[2, 10, "1.0", ""])
    assert task.classes == ["1", "2", "10"]
    assert targets[:3].tolist() == [1, 2, 0] and targets[3].isnan()
    near, far = task.loss(torch.tensor([[0.0, 5, 0], [0, 0, 5]]), torch.zeros(2))
    assert far > near


def test_multilabel_skips_empty_cells_one_by_one():
    task, targets = fitted(Multilabel(columns=["a", "b"], label_smoothing=0), a=[1, 0, "", 1], b=["no", "", "yes", 1])
    outputs = torch.tensor([[2.0, 1], [-1, 9], [9, 3], [-2, 1]], requires_grad=True)
    cells = functional.binary_cross_entropy_with_logits(outputs, targets.nan_to_num(), reduction="none")
    losses = task.loss(outputs, targets)
    torch.testing.assert_close(losses, cells.where(~targets.isnan(), torch.nan).nanmean(dim=1))
    losses.sum().backward()
    assert (outputs.grad == 0).equal(targets.isnan())
    expected = {"accuracy": 4 / 6, "exact_match": 0.5, "f1_a": 2 / 3, "f1_b": 0.8, "f1": (2 / 3 + 0.8) / 2}
    figures = task.metrics(outputs.detach(), targets)
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_multilabel_reads_one_delimited_cell():
    task, targets = fitted(Multilabel(), y=["rust; miner", "none", "", "rust"])
    assert task.classes == ["miner", "rust"]
    assert targets.nan_to_num(-1).tolist() == [[1, 1], [0, 0], [-1, -1], [0, 1]]


@given(seeds, st.floats(1e-3, 1e6), st.floats(-1e9, 1e9))
def test_regression_trains_standardised_and_reports_in_its_own_units(seed, scale, offset):
    values = offset + scale * noise(seed, 30).double().numpy()
    task, targets = fitted(Regression(), y=values)
    assert [targets.mean().item(), targets.std(correction=0).item()] == pytest.approx([0, 1], abs=1e-3)
    outputs = noise(seed + 1, 30, 1)
    predicted, figures = task.decode(outputs)["y"], task.metrics(outputs, targets)
    expected = {
        "mae": metrics.mean_absolute_error(values, predicted),
        "rmse": metrics.root_mean_squared_error(values, predicted),
        "r2": metrics.r2_score(values, predicted),
        "median_mae": np.abs(values - np.median(values)).mean(),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-2, abs=1e-2 * min(scale, 1))


@pytest.mark.parametrize(
    "task", [Multiclass(class_weights="balanced"), Binary(), Ordinal(), Multilabel(), Regression()]
)
def test_a_fitted_task_survives_as_plain_data(task):
    task, _ = fitted(task, y=[1, 2, 2])
    (rebuilt,) = build_tasks({"y": task.to_plain()})
    assert vars(rebuilt) == vars(task)


@pytest.mark.parametrize(
    ("task", "cells", "message"),
    [
        (Binary(), ["yes", "No", "1", "maybe", "no"], "3, column 'y': 'maybe' is neither"),
        (Binary(), "MFMNF", "3, column 'y': 'N' is neither 'M' nor 'F'"),
        (Ordinal(), [0, 1, "", "n/a", 2], "3, column 'y': 'n/a' is not a number"),
    ],
)
def test_a_stray_label_is_named_with_its_row(task, cells, message):
    with pytest.raises(StitchworkError, match=message):
        fitted(task, y=cells)


def test_words_for_yes_are_one_class_whatever_the_other_is_called():
    assert fitted(Binary(), y=["yes", "absent", "Yes", "TRUE"])[1].tolist() == [1, 0, 1, 1]


def test_two_classes_stay_apart_though_both_could_spell_no():
    assert fitted(Binary(classes=["N", "F"]), y="NFF")[1].tolist() == [0, 1, 1]


@pytest.mark.parametrize("setting", ["classes", "columns"])
def test_a_repeated_label_is_refused(setting):
    with pytest.raises(StitchworkError, match=f"{setting} repeats"):
        Multilabel(**{setting: ["a", "b", "a"]})


@given(st.lists(st.sampled_from(["", "1", "1.0", "0", "yes", "1,5", "1.234", "1,234", "2 000", "x"]), max_size=12))
def test_reading_each_value_once_gives_the_same_result_or_refusal(values):
    column = pd.Series(values, [f"row {row}" for row in range(len(values))], "str", "y")

    def outcome(read):
        try:
            return pd.Series(read(column)).to_csv()
        except StitchworkError as error:
            return str(error)

    for read in (as_names, as_flags, parse_numbers):
        assert outcome(read) == outcome(read.__wrapped__)
