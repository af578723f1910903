"""A table's numbers in place of photos."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from tests.helpers import ACCELERATOR, read_cells, read_metrics

import stitchwork


@pytest.fixture
def rows():
    """Columns on very different scales, one constant and one with gaps, beside labels that follow from them."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 400))
    gaps = np.where(random.random(400) < 0.2, np.nan, random.normal(size=400))
    numbers = {"x_a": (5000 + 900 * a).round(2), "x_b": (b / 1000).round(7), "x_same": 7, "x_gaps": gaps.round(4)}
    table = pd.DataFrame(numbers | {"x_sign": np.where(a > 0, "plus", "minus"), "total": (a + b).round(4)})
    table.to_csv("rows.csv", index=False)
    return table


def settings(model="SharedTrunk", epochs=1, **data):
    tasks = {"x_sign": "Binary", "total": "Regression"}
    return {
        "data": {"table": "rows.csv", "features": ["x_*"], "tasks": tasks, **data},
        "model": {"class_path": model, "init_args": {"backbone": "dense", "dropout": 0.0, "lr": 0.01}},
        "trainer": {"max_epochs": epochs, "accelerator": ACCELERATOR, "devices": 1},
        "report": False,
    }


@pytest.mark.parametrize("model", ["SharedTrunk", "CrossStitch"])
def test_numbers_train_score_predict_and_export(cli, rows, model):
    cli("check", settings(model)).succeeded()
    assert "failed" not in cli("fit", settings(model, 8), {"report": True}).succeeded().out
    best = Path("runs/latest/best.ckpt")
    scores = stitchwork.test(best)
    assert scores["test/x_sign/accuracy"] > 0.9 and scores["test/total/r2"] > 0.9 and scores["test/total/count"] == 60
    assert "4 columns" in Path("runs/latest/report.html").read_text()

    rows.iloc[:, 3::-1].rename(columns=str.upper).assign(x_new=1).to_csv("new.csv", sep=";", decimal=",", index=False)
    predicted = pd.read_csv(stitchwork.predict(best, "new.csv"))
    assert predicted["row"][0] == "new.csv row 2" and np.abs(predicted["total"] - rows["total"]).mean() < 0.3
    for given in (rows, rows.iloc[:, :4].to_numpy(), rows.assign(x_same=1e6)):
        assert np.allclose(stitchwork.Predictor(best)(given)["total"], predicted["total"], atol=1e-4)
    if model == "CrossStitch":
        session = onnxruntime.InferenceSession(stitchwork.export(best))
        assert json.loads(session.get_modelmeta().custom_metadata_map["stitchwork"])["features"] == list(rows)[:4]
        (total,) = session.run(["total"], {"numbers": rows.iloc[:, :4].to_numpy(np.float32)})
        assert np.allclose(total.ravel(), predicted["total"], atol=1e-3)


def test_the_scale_comes_from_training_rows_and_tables_may_order_their_columns_freely(rows):
    rows[:300].to_csv("train.csv", index=False)
    rows[300:].assign(x_a=1e9).iloc[:, ::-1].to_csv("val.csv", index=False, na_rep="NA")
    folder = stitchwork.fit(settings(table={"train": "train.csv", "val": "val.csv"}))
    features = stitchwork.load_model(folder / "best.ckpt").spec.features
    assert features.columns == list(rows)[:4] and features.mean[0] == pytest.approx(rows["x_a"][:300].mean())


def test_equal_rows_are_split_and_scored_as_separate_examples(rows):
    rows.assign(x_a=rows["x_a"] > 5000).to_csv("rows.csv", index=False)
    folder = stitchwork.fit(settings(features=["x_a"]))
    stitchwork.test(folder / "best.ckpt")
    assert read_metrics(folder)["test/total/count"] == (read_cells(folder / "split.csv")["split"] == "test").sum() > 50
    read_cells("rows.csv")[:100].to_csv("new.csv", index=False)
    assert stitchwork.test(folder / "best.ckpt", {"table": "new.csv"})["test/total/count"] == 100


def test_an_earlier_run_is_reused_only_with_its_own_columns_and_rows(cli, rows):
    first = stitchwork.fit(settings())
    best = str(first / "best.ckpt")
    named = stitchwork.fit(settings(features=list(rows)[:4], split_from=best, split_seed=1))
    assert read_cells(named / "split.csv").equals(read_cells(first / "split.csv"))
    rows.assign(x_new=rows["x_b"] * 2).to_csv("rows.csv", index=False)
    cli("fit", settings(split_from=best)).refused("Only one of them has x_new", "data.features")
    rows.assign(x_a=rows["x_a"] + 0.5).to_csv("rows.csv", index=False)
    cli("fit", settings(split_from=best)).refused("knows none of these rows")
    rows.iloc[:, ::-1].to_csv("rows.csv", index=False)
    cli("fit", settings(), {"model": {"init_args": {"init_from": best}}}).refused("x_a, x_b", "same order")
    cli("fit", settings(), "--trainer.max_epochs=99").refused("x_a, x_b", "in that order again")


@pytest.mark.parametrize(
    ("change", "fragments"),
    [
        ({"data": {"features": ["x_a", "total"]}}, ["'total' holds labels"]),
        ({"data": {"features": ["y_*"]}}, ["'y_*' matches none"]),
        ({"data": {"features": ["x_same"]}}, ["no column varies"]),
        ({"data": {"features": ["note"]}}, ["rows.csv row 2", "'note'", "not a number"]),
        ({"data": {"features": None}}, ["data.features"]),
        ({"model": {"init_args": {"backbone": "resnet18"}}}, ["backbone: dense"]),
        ({"model": {"init_args": {"backbone_args": {"layers": [0]}}}}, ["layers must be"]),
    ],
)
def test_mistakes_are_named(cli, rows, change, fragments):
    rows.assign(note="tall").to_csv("rows.csv", index=False)
    cli("fit", settings(), change).refused(*fragments)
