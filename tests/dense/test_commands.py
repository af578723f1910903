"""Every command, on rendered rooms with all four dense tasks and a label."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from PIL import Image
from pycocotools.coco import COCO
from tests.dense.labels import save, task
from tests.helpers import model_settings, read_cells, read_metrics, read_weights, run_program, tiny_config
from tests.reports.test_wandb import Record
from tests.training.probes import using
from tests.training.test_ranks import EXACT, assert_same_training

import stitchwork
from stitchwork.demo_rooms import write_rooms

SIZE = (48, 64)
KINDS = {"mask": "Segmentation", "depth": "Depth", "normals": "Normals", "boxes": "Detection"}


def rooms_config(table, root, width=16):
    settings = {"depth": {"scale": 1000}, "boxes": {"annotations": str(table.with_name("boxes.json"))}}
    tasks = {name: task(kind, width=width, **settings.get(name, {})) for name, kind in KINDS.items()}
    config = tiny_config(table, root)
    config["data"] |= {"tasks": {"empty": "Binary", **tasks}, "size": SIZE, "batch_size": 8}
    return config


@pytest.fixture(scope="module")
def rooms(tmp_path_factory):
    return write_rooms(tmp_path_factory.mktemp("rooms"), 120, SIZE)


@pytest.fixture(scope="module")
def few(rooms):
    read_cells(rooms)[:14].assign(split=["train"] * 9 + ["val"] * 5).to_csv(rooms.with_name("few.csv"), index=False)
    return rooms.with_name("few.csv")


@pytest.fixture(scope="module")
def trained(rooms, tmp_path_factory):
    shown = {
        "report": True,
        "wandb": {"mode": "offline", "upload_photos": True},
        "trainer": {"max_epochs": 8, "check_val_every_n_epoch": 4},
    }
    config = rooms_config(rooms, tmp_path_factory.mktemp("runs"), width=32)
    return stitchwork.fit(config, model_settings(lr=0.01), shown) / "best.ckpt"


def test_all_four_are_learnt_from_partial_labels(trained, rooms):
    scores = stitchwork.test(trained)
    assert scores["test/mask/miou"] > 0.75 and scores["test/boxes/ap50"] > 0.6
    assert scores["test/depth/rel_error"] < 0.17 and scores["test/normals/mean_angle"] < 20
    tested = read_cells(rooms)[read_cells(trained.with_name("split.csv"))["split"] == "test"]
    assert scores["test/mask/count"] == (tested["mask"] != "").sum() < len(tested)


def test_the_report_and_wandb_show_overlays_of_the_worst_cases(trained):
    sections = trained.with_name("report.html").read_text().split('<section id="task-')[2:]
    assert [0 < own.count('alt="true"') == own.count('alt="predicted"') for own in sections] == [True] * 4
    expected = {f"val/{own.name}/{key}" for own in stitchwork.load_model(trained).spec.tasks for key in own.shows}
    assert expected <= Record(trained.parent).keys
    tables = [
        json.loads(file.read_text())
        for file in trained.parent.glob("wandb/offline-*/files/media/table/val/*/mistakes*")
    ]
    assert sum("predicted_overlay" in own["columns"] and bool(own["data"]) for own in tables) == 4


def test_predicted_files_give_the_scores_of_validation(trained, rooms):
    table = read_cells(rooms)[read_cells(trained.with_name("split.csv"))["split"] == "val"]
    table.to_csv("val.csv", index=False)
    found = read_cells(stitchwork.predict(trained, "val.csv", "out/found.csv", data={"root": str(rooms.parent)}))

    def pixels(kind):
        known = (table[kind] != "").to_numpy()
        places = ((rooms.parent, table), (Path("out"), found))
        return [np.array([Image.open(folder / name) for name in own[kind][known]], float) for folder, own in places]

    scores = read_metrics(trained.parent)
    assert np.equal(*pixels("mask")).mean() == pytest.approx(scores["val/mask/pixel_accuracy"], abs=1e-3)
    assert np.abs(np.subtract(*pixels("depth"))).mean() / 1000 == pytest.approx(scores["val/depth/abs_error"], abs=1e-3)
    cosines = torch.cosine_similarity(*(torch.tensor(own - 127.5) for own in pixels("normals")), dim=-1)
    assert cosines.clamp_max(1).acos().rad2deg().mean() == pytest.approx(scores["val/normals/mean_angle"], abs=0.1)
    coco = COCO("out/found.boxes.json")
    assert [image["file_name"] for image in coco.imgs.values()] == list(table["image"])
    sure = [sum(box["score"] >= 0.5 for box in coco.imgToAnns[image]) for image in coco.imgs]
    assert sure == list(map(int, found["boxes"])) and sum(sure)


def test_predictions_have_the_upright_photos_own_size(cli, trained, rooms):
    first = read_cells(rooms).query("empty == 'no'")["image"].iloc[0]
    small = Image.open(rooms.parent / first)
    save("in/a.png", small)
    save("in/a.tif", small.resize((192, 96)).transpose(Image.Transpose.ROTATE_90), orientation=6)
    save("in/b.webp", small.resize((192, 96)).transpose(Image.Transpose.ROTATE_90), orientation=6, lossless=True)
    Path("in/broken.png").write_text("no photo")
    for _ in range(2):  # the second job finds the first one's files among its photos
        cli("predict", "--ckpt_path", trained, "--input=in", "--output=in/out.csv", "--flip").refused("1 of 4 photos")
    masks = read_cells("in/out.csv")["mask"]
    assert masks[3] == "" and masks.is_unique
    own, *larger = (Image.open(Path("in") / name) for name in masks[:3])
    for mask in larger:
        assert mask.size == (192, 96) and np.mean(np.asarray(mask)[1::2, 1::3] == own) > 0.95
    boxes = COCO("in/out.boxes.json").imgToAnns
    assert np.divide(boxes[3][0]["bbox"], [3, 2, 3, 2]) == pytest.approx(boxes[1][0]["bbox"], abs=2)
    row = stitchwork.Predictor(trained).predict([small, "in/b.webp"], flip=True).iloc[0]
    assert (row["mask"] == own).all() and row["normals"].shape == (*SIZE, 3) and row["boxes"][0]["class"] == "ball"


def test_the_exported_model_gives_what_the_predictor_does(trained, rooms):
    photo = np.asarray(Image.open(rooms.with_name("photos") / "0003.png"))
    session = onnxruntime.InferenceSession(stitchwork.export(trained, "model.onnx"))
    mask, depth, normals, boxes = (own[0] for own in session.run(list(KINDS), {"pixels": photo[None]}))
    expected = stitchwork.Predictor(trained).predict(photo).iloc[0]
    assert np.mean(mask.argmax(axis=0) == expected["mask"]) > 0.999
    assert depth == pytest.approx(expected["depth"], abs=1e-3)
    assert normals.transpose(1, 2, 0) == pytest.approx(expected["normals"], abs=1e-3)
    assert boxes[:, 4].max() == pytest.approx(expected["boxes"][0]["score"], abs=1e-3)


def test_init_finds_the_labels_and_check_names_a_misfit(cli, few, tmp_path):
    folder = shutil.copytree(few.parent, tmp_path / "rooms")
    read_cells(few).drop(columns="depth").to_csv(folder / "few.csv", index=False)  # so that only its folder shows it
    config = yaml.safe_load(stitchwork.init(folder / "few.csv"))
    kinds = {name: own if isinstance(own, str) else own["class_path"] for name, own in config["data"]["tasks"].items()}
    assert kinds == {"empty": "Binary", **KINDS}
    checked = stitchwork.check(config, model_settings())
    assert list(checked.coverage.sum(axis=1)[["mask", "depth"]]) == list(
        (read_cells(few)[["mask", "depth"]] != "").sum()
    )
    assert list(checked.classes["mask"].index) == ["0", "1", "2"] and (checked.folder / "samples.png").exists()
    misfit = next(name for name in read_cells(few)["mask"] if name)
    save(str(folder / misfit), np.zeros((20, 20), np.uint8))
    cli("check", config, model_settings()).refused(misfit, "20×20", "64×48")


def test_a_stopped_run_ends_as_an_undisturbed_one_after_a_range_test(cli, few, monkeypatch):
    monkeypatch.setattr("stitchwork.training.range_test.RATES", [1e-3, 3e-3, 1e-2])
    configs = [
        rooms_config(few, "runs"),
        model_settings("SharedTrunk", backbone="test_vit", lr="auto"),
        using("Saboteur"),
    ]
    configs.append({"data": {"batch_size": 4, "augment": {"rotate": 10}}, "trainer": {"accelerator": "cpu"}})
    expected = stitchwork.fit(*configs, {"trainer": {"default_root_dir": "undisturbed"}})
    monkeypatch.setenv("SABOTAGE", json.dumps({"step": 4, "signal": signal.SIGTERM}))
    cli("fit", *configs).refused("after step 4")
    folder = stitchwork.fit(*configs)
    torch.testing.assert_close(*(read_weights(own / "last.ckpt") for own in (folder, expected)), rtol=0, atol=0)
    assert read_metrics(folder) == read_metrics(expected)


def test_two_ranks_give_one_devices_gradients_scores_and_files(few, tmp_path):
    def recipe(root, **trainer):
        options = {"precision": "64-true", "accelerator": "cpu", "max_epochs": 1, **trainer}
        stitched = model_settings("CrossStitch", backbone="test_convnext", unfreeze=0.7, **EXACT)
        changes = {"data": {"batch_size": 3}, "trainer": options}  # four parts, so one is always empty
        return [rooms_config(few, tmp_path / root), stitched, using("Trace"), changes]

    alone = stitchwork.fit(*recipe("one"))
    arguments = [str(alone / "best.ckpt"), str(few)]
    stitchwork.predict(*arguments, "one/p.csv", trainer={"accelerator": "cpu"})
    jobs = [["fit", recipe("two", devices=2, accumulate_grad_batches=2), {}]]
    jobs.append(["predict", [*arguments, "two/p.csv"], {"trainer": {"devices": 2, "accelerator": "cpu"}}])
    Path("jobs.json").write_text(json.dumps(jobs))
    run_program("jobs.json", module="tests.training.probes").succeeded()
    assert_same_training(tmp_path / "two/latest", alone, ranks=2)
    pd.testing.assert_frame_equal(pd.read_csv("two/p.csv"), one := pd.read_csv("one/p.csv"), atol=1e-4)
    for name in one["depth"]:
        assert np.abs(np.subtract(*(np.array(Image.open(f"{own}/{name}"), int) for own in ("one", "two")))).max() <= 1
