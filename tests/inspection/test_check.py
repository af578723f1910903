"""`check` finds what was planted, and `fit` shares the part that blocks training."""

import shutil
from pathlib import Path

import pytest
from PIL import Image
from tests.helpers import model_settings, read_cells
from tests.photos import config_for, save_scenes, scene, write_table

import stitchwork
from stitchwork.data import survey
from stitchwork.data.splits import TRAIN
from stitchwork.training.config import make_data

SPLITS = ["train"] * 28 + ["val"] * 6 + ["test"] * 6
KIND = {"kind": "Multiclass"}


def cases(checked, topic):
    return [case for finding in checked.findings if finding.topic.startswith(topic) for case in finding.cases]


def examined(tasks, **settings):
    """What `check` starts from, at a tenth of its cost."""
    tasks = {name: {"class_path": kind} for name, kind in tasks.items()}
    return make_data({"table": "labels.csv", "tasks": tasks, "augment": None, **settings}).examine()


def plant_copy(original, copy):
    Image.open(f"photos/{original}.png").resize((96, 64)).save(f"photos/{copy}.png", "JPEG", quality=90)


def test_clean_data_gives_counts_a_sheet_and_no_findings(cli):
    write_table(kind=["a", "b"], weight=["1", "", "3", "4"], split=SPLITS)
    config = config_for({**KIND, "weight": "Regression"})
    checked = stitchwork.check(config)
    assert checked.findings == []
    assert checked.coverage.to_dict("index") == {
        "kind": {"train": 28, "val": 6, "test": 6},
        "weight": {"train": 21, "val": 4, "test": 5},
    }
    assert checked.classes["kind"].loc["b"].tolist() == [14, 3, 3, 0.5, 0.5]
    sheet = Image.open("runs/check/samples.png")
    tiles = {sheet.crop((6 + 166 * column, 30, 166 + 166 * column, 190)).tobytes() for column in range(6)}
    assert len(tiles) == 6
    assert "75%" in cli("check", config).succeeded().out


@pytest.mark.parametrize("command", ["check", "fit"])
def test_all_problems_are_listed_together(cli, command):
    write_table(kind=["a"] * 20 + ["b"] * 19 + ["c"], weight=["1"] * 39 + ["heavy"], pet=["x", "y"], split=SPLITS)
    Path("photos/3.png").unlink()
    scene(5).save("photos/5.png", "JPEG")
    Path("photos/5.png").write_bytes(Path("photos/5.png").read_bytes()[:-150])
    config = config_for({**KIND, "weight": "Regression", "colour": "Binary"}, group="pet")
    cli(command, config).refused(
        "5 problems", "row 5", "row 7", "truncated", "'heavy'", "no column 'colour'", "more than one split", "'c'"
    )


def test_check_refuses_model_settings_that_fit_would(cli):
    write_table(kind=["a", "b"])
    cli("check", config_for(KIND), model_settings(unfreeze="layer9")).refused("'layer9'")


def test_copies_are_found_with_their_splits_and_labels(capsys):
    write_table(kind=["a", "b"], wet=["yes"] * 20 + ["1"] * 6 + ["no"] * 14, split=SPLITS)
    shutil.copy("photos/0.png", "photos/20.png")
    plant_copy(2, 29)
    config = config_for({**KIND, "wet": "Binary"})
    checked = stitchwork.check(config)
    leak = "labels.csv row 4 (photos/2.png, train) = labels.csv row 31 (photos/29.png, val)"
    assert cases(checked, "Exact") == [
        "labels.csv row 2 (photos/0.png, train) = labels.csv row 22 (photos/20.png, train)"
    ]
    assert cases(checked, "Near") == cases(checked, "Photos with a copy") == [leak]
    assert cases(checked, "Duplicates with conflicting") == [
        "kind: labels.csv row 4 (photos/2.png, 'a') = labels.csv row 31 (photos/29.png, 'b')",
        "wet: labels.csv row 4 (photos/2.png, 'yes') = labels.csv row 31 (photos/29.png, 'no')",
    ]
    assert leak in read_cells("runs/check/findings.csv")["case"].tolist()
    capsys.readouterr()
    stitchwork.fit(config)
    assert leak in capsys.readouterr().err


def test_generated_splits_keep_copies_together():
    write_table(kind=["a", "b", "c"])
    for index in range(20):
        plant_copy(index, index + 20)
    checked = stitchwork.check(config_for(KIND))
    assert len(cases(checked, "Near")) == 20 and not cases(checked, "Photos with a copy")
    for seed in (1, 2):
        splits = examined(KIND, split_seed=seed).rows.splits
        assert (splits[:20] == splits[20:]).all()


def test_a_generated_split_trains_on_every_label_of_a_delimited_cell():
    write_table(tags=["a", "a;b"] * 16 + [f"pair{index // 2};with{index % 4}" for index in range(8)])
    for seed in range(8):
        found = examined({"tags": "Multilabel"}, split_seed=seed)
        tags = found.labels["tags"]
        assert set(tags[found.rows.splits[tags.index] == TRAIN]) == set(tags) and tags.nunique() == 10


def test_rows_are_dropped_on_request_and_listed(cli):
    write_table(kind=["a", "b"], split=SPLITS)
    plant_copy(2, 30)
    Path("photos/39.png").write_text("not a photo")
    fitted = cli("fit", config_for(KIND, drop=["unusable", "leaked"])).succeeded()
    assert "row 41" in fitted.err and "row 4: its photo is also in another split" in fitted.err
    kept = set(read_cells("runs/latest/split.csv")["image"])
    assert kept == {f"photos/{index}.png" for index in range(40) if index not in (2, 39)}
    assert stitchwork.test("runs/latest/best.ckpt")["test/kind/count"] == 5


def test_suspect_labels_are_reported():
    kinds = ["leaf rust", "miner"] * 13 + ["Leaf  Rust", "=x"] + ["leaf rust"] * 6 + ["leaf rust", "miner"] * 3
    tags = ["x;y" if kind == "miner" else "X" for kind in kinds]
    write_table(kind=kinds, tags=tags, other=["p", "p", "q", "q"], split=SPLITS)
    checked = stitchwork.check(config_for({**KIND, "tags": "Multilabel", "other": "Binary"}))
    spellings = cases(checked, "Labels that differ")
    assert "'Leaf  Rust' (1×, first in labels.csv row 28)" in spellings[0] and spellings[1].startswith("tags: 'X'")
    assert "kind: 'miner' is absent from val" in cases(checked, "Rare")
    assert "kind: '=x' is rare in train (1), absent from val, absent from test" in cases(checked, "Rare")
    assert cases(checked, "Tasks that follow") == ["kind determines tags in 40 of the 40 rows that have both"]


def test_a_hundred_rare_classes_are_summed_up(cli):
    write_table(200, kind=[f"bird {index}" for index in range(100)])
    out = cli("check", config_for(KIND)).succeeded().out
    assert len(out.splitlines()) < 30 and "and 95 more" in out and len(read_cells("runs/check/findings.csv")) == 100


def test_oversampling_is_shown_for_every_task(cli):
    write_table(kind=["a", "a", "a", "b"], other=["p", "p", "q", "q"], split=SPLITS)
    config = config_for({**KIND, "other": "Binary"}, oversample=["kind"])
    classes = stitchwork.check(config).classes
    assert classes["kind"]["share as drawn"].tolist() == pytest.approx([1 / 2, 1 / 2])
    assert classes["other"]["share as drawn"].tolist() == pytest.approx([1 / 3, 2 / 3])
    assert "66.7%" in cli("check", config).out


def test_only_new_or_changed_photos_are_decoded_again(monkeypatch):
    table = write_table(kind=["a", "b"])
    stitchwork.check(config_for(KIND))
    decoded, read = [], survey.read_with_extremes
    monkeypatch.setattr(survey, "read_with_extremes", lambda path, **kw: decoded.append(path) or read(path, **kw))
    plant_copy(30, 7)
    table[1:].to_csv("labels.csv", index=False)
    assert len(cases(stitchwork.check(config_for(KIND)), "Near")) == 1
    table[::-1].to_csv("labels.csv", index=False)
    assert len(cases(stitchwork.check(config_for(KIND)), "Near")) == 1
    assert [Path(path).name for path in decoded] == ["7.png"]


def test_a_damaged_or_unwritable_cache_changes_nothing(monkeypatch, tmp_path):
    write_table(kind=["a", "b"])
    plant_copy(1, 3)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    expected = stitchwork.check(config_for(KIND)).findings
    for file in Path("cache").rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    assert stitchwork.check(config_for(KIND)).findings == expected
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "labels.csv"))
    assert stitchwork.check(config_for(KIND)).findings == expected


def test_class_folders_are_checked_too():
    save_scenes(f"set/{split}/{kind}/{i}.png" for split in ("Train", "valid") for kind in "ab" for i in range(3))
    config = config_for(KIND, table=None, folder="set")
    assert stitchwork.check(config).classes["kind"].loc["a", ["train", "val"]].tolist() == [3, 3]
