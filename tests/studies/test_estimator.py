import pickle
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from tests.helpers import REPOSITORY, read_cells

from stitchwork import MultiTaskEstimator, StitchworkError

X, DIGITS = (part[:500] for part in load_digits(return_X_y=True))
QUICK = {"epochs": 4, "lr": 0.02}


def test_labels_come_back_as_given_and_survive_pickling():
    y = np.array([" a", "NA", "1.0", "1", "=x"])[DIGITS // 2]
    model = MultiTaskEstimator(**QUICK).fit(X[:400], y[:400])
    predicted, probabilities = model.predict(X[400:]), model.predict_proba(X[400:])
    assert list(model.classes_) == sorted(set(y)) and np.allclose(probabilities.sum(axis=1), 1)
    assert (model.classes_[probabilities.argmax(axis=1)] == predicted).all()
    assert model.score(X[400:], y[400:]) == (predicted == y[400:]).mean() > 0.7
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X[400:]), probabilities)
    assert np.array_equal(clone(model).fit(X[:400], y[:400]).predict_proba(X[400:]), probabilities)
    assert set(model.fit(X, DIGITS > 4).predict(X)) == {False, True}


def test_several_columns_of_several_kinds_with_gaps():
    sizes = pd.Categorical.from_codes(DIGITS // 4, ["low", "middle", "high"], ordered=True)
    y = pd.DataFrame({"size": sizes, "ink": X.sum(axis=1), "odd": np.where(np.arange(500) % 2, DIGITS % 2, np.nan)})
    frame = pd.DataFrame(X, index=range(1000, 500, -1)).add_prefix("p")
    tasks = {"size": "Ordinal", "ink": "Regression", "odd": "Binary"}
    model = MultiTaskEstimator(tasks, model="CrossStitch", **QUICK).fit(frame, y, groups=np.arange(500) // 5)
    predicted, (size, ink, odd) = model.predict(frame.iloc[:, ::-1]), model.predict_proba(frame)
    assert list(predicted) == list(y) and (predicted["size"] == y["size"].astype(str)).mean() > 0.7
    assert (model.classes_[0][size.argmax(axis=1)] == y["size"]).mean() > 0.7 and ink is None and odd.shape == (500, 2)
    assert model.score(frame, y) > 0.7
    for narrow, message in ((frame.iloc[:, 1:], "lacks the columns 'p0'"), (X[:, 1:], "63 columns, but had 64")):
        with pytest.raises(StitchworkError, match=message):
            model.predict(narrow)


def test_cross_validation_and_grid_search():
    assert min(cross_val_score(MultiTaskEstimator("Binary", **QUICK), X, DIGITS % 2, cv=2, scoring="roc_auc")) > 0.8
    search = GridSearchCV(MultiTaskEstimator(epochs=3), {"lr": np.array([1e-6, 0.02])}, cv=2, error_score="raise")
    assert search.fit(X, DIGITS).best_params_ == {"lr": 0.02} and search.score(X, DIGITS) > 0.7


def test_paths_and_arrays_of_the_same_photos_give_the_same_model(table):
    cells = read_cells(table)
    paths, y = [table.parent / name for name in cells["image"]], cells[["ink", "underlined"]].to_numpy()
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    model = MultiTaskEstimator(backbone="small_cnn", size=32, epochs=1)
    from_paths, from_arrays = (clone(model).fit(photos, y).predict_proba(photos) for photos in (paths, arrays))
    assert from_paths[0].shape == (len(paths), 3) and np.allclose(from_paths[0], from_arrays[0])


@pytest.mark.parametrize(
    ("tasks", "y", "message"),
    [
        ("Multiclass", X.mean(axis=1), "continuous"),
        ("Multiclass", [[1, 2, "none"][digit % 3] for digit in DIGITS], "mixes text and numbers"),
        ("Multiclass", DIGITS[:9], "y has 9"),
        ("Ordinal", np.array(["low", "high"])[DIGITS % 2], "no order"),
        ({"digit": "Multiclass"}, DIGITS, "no column 'digit'"),
        ("Multiclas", DIGITS, "Did you mean"),
        ("Segmentation", DIGITS, "stitchwork.fit"),
    ],
)
def test_mistakes_are_named(tasks, y, message):
    with pytest.raises(StitchworkError, match=message):
        MultiTaskEstimator(tasks).fit(X, y)
    with pytest.raises(NotFittedError):
        MultiTaskEstimator().predict(X)


def test_the_documented_example_runs():
    example = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/estimator.md").read_text(), flags=re.S)[1]
    exec(example, found := {})
    assert found["search"].best_score_ > 0.8


def test_fitting_leaves_the_callers_random_numbers_alone():
    np.random.seed(5)
    MultiTaskEstimator(epochs=1).fit(csr_matrix(X), DIGITS).predict(X)
    assert np.random.rand() == np.random.RandomState(5).rand()
