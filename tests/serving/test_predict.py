"""The `predict` command and the Python predictor."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.metrics import f1_score
from tests.helpers import read_cells, read_metrics

import stitchwork
from stitchwork.serving import writers

READERS = {
    "csv": lambda path: pd.read_csv(path, keep_default_na=False, na_values=[""]),
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.read_json(path, lines=True),
}


def photos_of(scenes, count):
    return [scenes.parent / name for name in read_cells(scenes)["image"][:count]]


def test_predicted_labels_reproduce_the_scores_with_fitted_and_given_thresholds(cli, calibrated_run, scenes, tmp_path):
    run = shutil.copytree(calibrated_run, tmp_path / "run")
    cli("predict", "--ckpt_path", run / "best.ckpt", "--input", scenes, "--probabilities").succeeded()
    tasks = {task.name: task for task in stitchwork.Predictor(run / "best.ckpt").tasks}
    assert min(tasks["coins"].thresholds) < 0.5
    assert (tasks["underlined"].threshold, tasks["underlined"].temperature) == (0.3, 2)
    truth, found, scores = read_cells(scenes), read_cells("predictions.csv"), read_metrics(run)
    assert found["image"].tolist() == truth["image"].tolist()
    assert ((found["underlined_yes"].astype(float) > 0.3) == (found["underlined"] == "yes")).all()
    assert stitchwork.validate(run / "best.ckpt") == pytest.approx(scores, abs=1e-5)
    scores |= stitchwork.test(run / "best.ckpt")
    for split in ("val", "test"):
        for name in ("ink", "underlined", "size"):
            rows = (truth["split"] == split) & (truth[name] != "")
            assert (truth[name] == found[name])[rows].mean() == pytest.approx(scores[f"{split}/{name}/accuracy"])
        rows = truth["split"] == split
        for label in ("heads", "tails"):
            f1 = f1_score(truth[label][rows] == "1", found["coins"][rows].str.contains(label))
            assert f1 == pytest.approx(scores[f"{split}/coins/f1_{label}"])
        rows &= truth["tilt"] != ""
        error = (truth["tilt"][rows].astype(float) - found["tilt"][rows].astype(float)).abs().mean()
        assert error == pytest.approx(scores[f"{split}/tilt/mae"], rel=1e-4)
    by_class = found[["ink_blue", "ink_green", "ink_red"]].astype(float)
    np.testing.assert_allclose(by_class.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(by_class.max(axis=1), found["ink_confidence"].astype(float))


@pytest.mark.parametrize("suffix", READERS)
def test_unreadable_photos_keep_their_rows_and_fail_the_command(cli, best, scenes, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(writers, "ROW_GROUP", 2)
    good = photos_of(scenes, 3)
    (tmp_path / "text.png").write_text("not a photo")
    names = ["missing.png", "text.png", *map(str, good)]  # the first batch has no photo at all
    pd.DataFrame({"image": names}).to_csv("list.csv", index=False)
    arguments = ["--input", "list.csv", "--output", f"out.{suffix}", "--data.batch_size", 3]
    cli("predict", "--ckpt_path", best, *arguments).refused("2 of 5", "list.csv row 2", "text.png")
    found = READERS[suffix](f"out.{suffix}")
    assert found["image"].tolist() == names
    assert found["error"].notna().tolist() == [True, True, False, False, False]
    labels = found.drop(columns=["image", "error"])
    assert labels[:2].isna().all(axis=None)
    expected = stitchwork.Predictor(best).predict(good)
    pd.testing.assert_frame_equal(labels[2:].reset_index(drop=True), expected, check_dtype=False, atol=1e-4)
    assert not list(tmp_path.glob("*partial*"))


def test_rows_are_on_disk_as_they_come_and_a_stop_spares_the_earlier_file(best, scenes, tmp_path, monkeypatch):
    (tmp_path / "predictions.csv").write_text("earlier")
    outputs, seen = stitchwork.Predictor.outputs, []

    def watched(self, images, flip):
        seen.append(len((tmp_path / "predictions.partial.csv").read_text().splitlines()))
        if len(seen) == 3:
            raise MemoryError
        return outputs(self, images, flip)

    monkeypatch.setattr(stitchwork.Predictor, "outputs", watched)
    with pytest.raises(MemoryError):
        stitchwork.predict(best, scenes, data={"batch_size": 10})
    assert seen == [0, 11, 21]
    assert len(read_cells("predictions.partial.csv")) == 20
    assert (tmp_path / "predictions.csv").read_text() == "earlier"


def test_a_folder_and_one_photo_agree_and_names_stay_text(best, scenes, tmp_path):
    (tmp_path / "new/deeper").mkdir(parents=True)
    for photo, name in zip(photos_of(scenes, 2), ["=1+1.png", "deeper/b.png"], strict=True):
        shutil.copy(photo, tmp_path / "new" / name)
    folder = read_cells(stitchwork.predict(best, "new"))
    assert folder["image"].tolist() == ["'=1+1.png", "deeper/b.png"]
    assert list(folder.columns[:3]) == ["image", "ink", "ink_confidence"] and "ink_red" not in folder
    one = read_cells(stitchwork.predict(best, "new/deeper/b.png"))
    assert float(one["tilt"][0]) == pytest.approx(float(folder["tilt"][1]), abs=1e-3)


def test_flip_averaging_gives_a_photo_and_its_mirror_image_one_answer(cli, finished_run, table):
    predictor, path = stitchwork.Predictor(finished_run / "best.ckpt"), photos_of(table, 1)[0]
    photo = Image.open(path).resize((32, 32))
    pair = [photo, ImageOps.mirror(photo)]
    plain, averaged = predictor.predict(pair)["tilt"], predictor.predict(pair, flip=True)["tilt"]
    assert abs(plain[0] - plain[1]) > 1e-3
    assert averaged.tolist() == pytest.approx([plain.mean()] * 2, abs=1e-4)
    photo.save("small.png")
    cli("predict", "--ckpt_path", finished_run / "best.ckpt", "--input", "small.png", "--flip").succeeded()
    assert float(read_cells("predictions.csv")["tilt"][0]) == pytest.approx(plain.mean(), abs=1e-4)


def test_headings_never_overwrite_each_other_and_flip_needs_flipped_training(cli, config, own_table):
    cells = read_cells(own_table)
    cells.assign(error=cells["ink"].replace("red", "confidence"), error_blue=cells["tilt"]).to_csv(own_table)
    config["data"] |= {"table": str(own_table), "tasks": {"error": "Multiclass", "error_blue": "Regression"}}
    best = stitchwork.fit(config, {"data": {"augment": {"horizontal_flip": False}}}) / "best.ckpt"
    found = read_cells(stitchwork.predict(best, own_table, probabilities=True))
    assert list(found.columns) == [
        *("image", "error/error", "error_confidence", "error/error_blue", "error/error_confidence", "error_green"),
        *("error_blue", "error"),
    ]
    cli("predict", "--ckpt_path", best, "--input", own_table, "--flip", "true").refused("horizontal_flip")


def test_bad_arguments_are_named(cli, best, scenes):
    cli("predict", "--ckpt_path", best, "--input", scenes, "--output", "a.xlsx").refused("a.xlsx", ".parquet")
    cli("predict", "--ckpt_path", best, "--input", scenes, "--output", scenes).refused("is the input")
    cli("predict", "--ckpt_path", best, "--input", "nowhere").refused("nowhere does not exist")
    cli("predict", "--ckpt_path", best, "--input", scenes, "--data.batch_size", 0).refused("batch_size")


def test_paths_images_and_arrays_give_the_same_answer(best, scenes):
    predictor, paths = stitchwork.Predictor(best), photos_of(scenes, 3)
    expected, images = predictor.predict(paths), [Image.open(path) for path in paths]
    arrays = np.stack([np.asarray(image) for image in images])
    sideways = [image.transpose(Image.Transpose.ROTATE_90) for image in images]
    for image in sideways:
        image.getexif()[0x0112] = 6
    forms = [images, arrays, torch.from_numpy(arrays).permute(0, 3, 1, 2), map(str, paths), sideways]
    for photos in [*forms, [image.convert("RGBA") for image in images]]:
        pd.testing.assert_frame_equal(predictor.predict(photos, batch_size=2), expected, atol=1e-4)
    for one in (paths[0], images[0], arrays[0]):
        pd.testing.assert_frame_equal(predictor(one), expected[:1], atol=1e-4)
    hidden, white = Image.new("RGBA", (40, 40), (255, 0, 0, 0)), np.full((40, 40), 255, np.uint8)
    pd.testing.assert_frame_equal(predictor(hidden), predictor(white))
    ramp = np.arange(40 * 40).reshape(40, 40).astype(np.uint16)
    Image.fromarray(ramp).save("deep.png")
    pd.testing.assert_frame_equal(predictor(ramp), predictor("deep.png"))
    for bad in (arrays[0] / 255, arrays[0, 0, 0], [], "missing.png"):
        with pytest.raises(stitchwork.StitchworkError):
            predictor.predict(bad)


def test_a_run_that_is_stopped_while_finishing_ends_with_the_same_calibration(calibrated_run, tmp_path):
    run = shutil.copytree(calibrated_run, tmp_path / "runs/run")
    (run / "run.json").write_text(json.dumps(json.loads((run / "run.json").read_text()) | {"finished": False}))
    assert stitchwork.fit(run / "config.yaml", {"trainer": {"default_root_dir": str(run.parent)}}) == run
    first, second = (stitchwork.load_model(own / "best.ckpt").spec.to_plain() for own in (calibrated_run, run))
    assert first == second and min(first["tasks"]["coins"]["init_args"]["thresholds"]) < 0.5
    assert read_metrics(run) == pytest.approx(read_metrics(calibrated_run))


def test_predictions_never_replace_the_runs_own_labels(cli, best, scenes):
    labels = scenes.read_bytes()
    cli("predict", "--ckpt_path", best, "--input", scenes.parent / "photos", "--output", scenes).refused("run's labels")
    assert scenes.read_bytes() == labels


def test_the_predictor_names_what_it_cannot_use(best, scenes, tmp_path):
    content = next(scenes.parent.glob("photos/*/*.png")).read_bytes()
    (tmp_path / "cut.png").write_bytes(content[:3000])
    predictor = stitchwork.Predictor(best)
    for bad, fragment in ((None, "NoneType"), (content, "bytes"), (Image.open(tmp_path / "cut.png"), "cut.png")):
        with pytest.raises(stitchwork.StitchworkError, match=fragment):
            predictor.predict(bad)
    with pytest.raises(stitchwork.StitchworkError, match="abacus"):
        stitchwork.Predictor(best, device="abacus")
