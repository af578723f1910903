"""`init` drafts a config that is right, says why, and trains as it stands."""

from pathlib import Path

import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from tests.helpers import model_settings, read_metrics
from tests.photos import cycle, save_scenes, write_table

import stitchwork
from stitchwork.data.sources import rows_from_table
from stitchwork.inspection.yaml_text import setting

SMALL = (model_settings(), {"trainer": {"max_epochs": 1, "accelerator": "cpu"}, "data": {"workers": 0}})


def drafted(source="labels.csv"):
    """The draft's `data` section and its text, once `check` has accepted it."""
    text = stitchwork.init(source)
    Path("config.yaml").write_text(text, encoding="utf-8")
    stitchwork.check("config.yaml", *SMALL)
    return yaml.safe_load(text)["data"], text


def task(class_path, **init_args):
    return {"class_path": class_path, "init_args": init_args}


def test_each_column_gets_its_kind_or_a_reason():
    count = 60
    write_table(
        count,
        Set=["Train"] * 4 + ["validation"],
        species=["oak", "ash", "NA"],
        stress=[0, 1, 2, 3],
        severity=[0, 1, 2],
        risk=["High", "Low", "Medium"],
        sex=["f", "m"],
        weight=[index * 1.5 for index in range(7)],
        bedrooms=[1, 2, 3],
        wet=["yes", "no", ""],
        tags=["x|y", "y", "x", "none"],
        **{flag: [0, 1, 1] for flag in ("miner", "rust", "phoma")},
        lot=["01", "1", "02"],
        serial=[f"s{index}" for index in range(count)],
        seen=[f"a leaf that was seen {index} times" for index in range(count)],
        taken=["2024-01-02", "2024-03-04"],
        mask=["m/1.png", "m/2.png", ""],
        camera=["x100"],
    )
    data, text = drafted()
    assert (data["image"], data["split"], data["size"]) == ("image", "Set", [64, 64])
    assert data["tasks"] == {
        "species": "Multiclass",
        "stress": "Multiclass",
        "severity": "Ordinal",
        "risk": task("Ordinal", classes=["Low", "Medium", "High"]),
        "sex": "Binary",
        "weight": "Regression",
        "bedrooms": "Regression",
        "wet": "Binary",
        "tags": task("Multilabel", separator="|"),
        "labels": task("Multilabel", columns=["miner", "rust", "phoma"]),
        "lot": "Multiclass",
    }
    for reason in ("serial (an id", "seen (free text", "taken (a date", "mask (names of image", "camera (fewer"):
        assert f"Left out: {reason}" in text
    assert "missing" not in data and "group" not in data


@pytest.mark.parametrize(
    ("file", "cell", "pattern"),
    [
        ("set/leaf/{i}.jpg", "{i}", "leaf/{id}.jpg"),
        ("set/all/photos/IMG_{i:04}.png", "{i}", "all/photos/IMG_{id:04}.png"),
        ("set/photos/a{i}.png", "a{i}.png", "photos/{id}"),
        ("set/photos/{kind}/x-{i}.png", "x-{i}", "photos/{kind}/{id}.png"),
        ("set/photos/{i}.{suffix}", "{i}", "photos/{id}.*"),
        ("set/photos/{i}.png", "C:\\Users\\me\\{i}.png", "photos/{id:name}"),
        ("photos/{i}.png", "{i}", "../photos/{id}.png"),
    ],
)
def test_bare_ids_lead_to_photos_nearby(file, cell, pattern):
    ids, kinds = range(3, 27), cycle(["oak", "ash"], 24)
    save_scenes(file.format(i=i, kind=kinds[i - 3], suffix=["png", "jpg"][i % 2]) for i in ids)
    save_scenes(f"set/masks/{i}.png" for i in ids)
    write_table(24, "set/labels.csv", image=None, kind=kinds, id=[cell.format(i=i) for i in ids], level=[3, 4, 5])
    data = yaml.safe_load(stitchwork.init("set/labels.csv"))["data"]
    assert all(map(Path.is_file, map(Path, rows_from_table(Path("set/labels.csv"), data["image"], None).paths)))
    assert data["image"] == pattern and data["tasks"] == {"kind": "Binary", "level": "Ordinal"}


@pytest.mark.parametrize("heading", ["patientID", "Wohnung"])
def test_a_group_is_found_by_its_name_or_by_how_it_behaves(heading):
    homes = [index // 2 for index in range(48)]
    write_table(48, **{heading: homes}, room=["hall", "bath"], price=[home % 21 * 999 for home in homes])
    data, _ = drafted()
    assert data["group"] == heading and data["tasks"] == {"room": "Binary", "price": "Regression"}


def test_what_would_stop_training_is_settled_in_the_draft():
    write_table(
        patient=[index // 4 for index in range(40)],
        kind=["a", "b"] * 19 + ["b", "c"],
        weight=["1.5", "NA", "2", "7.25"],
        tags=["x;y", "x"] * 19 + ["none", "z"],
        split=["train", "train", "val", "val", "val"],
    )
    data, text = drafted()
    assert data["tasks"] == {
        "kind": task("Multiclass", classes=["a", "b", "c"]),
        "weight": "Regression",
        "tags": task("Multilabel", classes=["x", "y", "z"]),
    }
    assert data["missing"] == ["NA"] and "# group: patient  # 10 of them cross the given split" in text


def test_missing_photos_are_counted_but_not_dropped():
    write_table(kind=[0, 1] * 19 + [1, 20], split=[1, 2, 3])
    Path("photos/39.png").unlink()
    text = stitchwork.init("labels.csv")
    data = yaml.safe_load(text)["data"]
    assert "39 of 40 photos found" in text and "# drop: [unusable]" in text
    assert "drop" not in data and data["split"] is None and data["tasks"] == {"kind": "Binary"}


def test_class_folders_with_stray_files():
    names = (f"set/{split}/{kind}/{i}.jpg" for split in ("train", "test") for kind in ("01", "1", "no") for i in "abcd")
    save_scenes(names, size=(600, 300))
    Path("set/credits.csv").write_text("name,role\nA,B\n")
    data, _ = drafted("set")
    assert data == {"folder": "set", "size": [160, 320], "tasks": {"label": "Multiclass"}}


def test_a_folder_with_a_table_for_each_split():
    table = write_table(path="all.csv", kind=["a", "b"])
    table[:30].to_csv("train.csv", index=False)
    table[30:].to_excel("valid.xlsx", index=False)
    with pytest.raises(stitchwork.StitchworkError, match="several tables"):
        stitchwork.init(".")
    Path("all.csv").unlink()
    assert drafted(".")[0]["table"] == {"train": "train.csv", "val": "valid.xlsx"}


def test_the_printed_draft_trains_whatever_the_columns_are_called(cli):
    headings = ["no", "01", "a: b # c", "Größe\n(cm)", "{x}", "train"]
    table = write_table(**{heading: ["x", "y"] for heading in headings}, **{"note\nplugins: [evil]": [""]})
    table.rename(columns={"image": "File {name}"}).to_csv("labels.csv", index=False, sep=";")
    Path("config.yaml").write_text(cli("init", "labels.csv").succeeded().out, encoding="utf-8")
    assert stitchwork.load_config("config.yaml")["plugins"] == []
    metrics = read_metrics(stitchwork.fit("config.yaml", *SMALL))
    assert all(metrics[f"val/{heading}/count"] == 6 for heading in headings)


@given(st.text(max_size=12), st.text(max_size=12), st.text(max_size=12))
def test_any_text_stays_text_in_the_draft(key, value, remark):
    assert yaml.safe_load(setting(key, [value], remark)) == {key: [value]}


def test_what_cannot_be_drafted_is_explained(cli):
    Path("far").mkdir()
    pd.DataFrame({"id": ["x1", "x2"], "kind": ["a", "b"]}).to_csv("far/lost.csv", index=False)
    cli("init", "far/lost.csv").refused("none of its columns (id, kind) leads to a photo", "features:", "dense")
    write_table(serial=[f"s{index}" for index in range(40)])
    cli("init", "labels.csv").refused("no column that looks like a label", "serial (an id")
    cli("init", "photos").refused("folder named after their class")
    cli("init", "photos/1.png").refused("is a photo")
    cli("init", "lables.csv").refused("'labels.csv'")
