"""What `init` and `check` make of the files that lie around a data set."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from tests.dense.labels import SIZE, noise, save, task, write_coco
from tests.helpers import tiny_config

import stitchwork

MASK = (np.indices(SIZE)[1] > 12).astype(np.uint8)
BOX = [1, 1, 4, 4]


def photos(folder="images"):
    return [save(f"{folder}/{row}.png", noise(row)) for row in range(6)]


def drafted(**columns):
    pd.DataFrame(columns).to_csv("table.csv", index=False)
    return yaml.safe_load(stitchwork.init("table.csv"))["data"]


def test_a_folder_of_masks_is_no_class_but_one_of_masked_faces_is():
    photos("set/images"), photos("faces/mask"), photos("faces/no_mask")
    for row in range(6):
        save(f"set/masks/{row}_mask.png", MASK)
    with pytest.raises(stitchwork.StitchworkError, match=r"'masks' holds labels.*table"):
        stitchwork.init("set")
    assert "label: Binary" in stitchwork.init("faces")


def test_predictions_and_overlapping_files_are_not_taken_for_labels():
    names = photos()
    write_coco({name: [BOX] * 2 for name in names[:4]}, name="instances.json")
    write_coco({name: [BOX] for name in names[:4]}, name="person_keypoints.json")
    write_coco({name: [BOX] for name in names[4:]}, name="images/_annotations.coco.json")
    found = json.loads(Path(write_coco({name: [BOX] * 9 for name in names}, name="found.boxes.json")).read_text())
    found["annotations"] = [own | {"score": 0.3} for own in found["annotations"]]
    Path("found.boxes.json").write_text(json.dumps(found))
    Path("found.csv").write_text("image,mask,boxes\n")
    for row in range(6):
        save(f"found.mask/{row}.png", MASK)
    options = {"annotations": ["images/_annotations.coco.json", "instances.json"]}
    assert drafted(image=names)["tasks"] == {"boxes": {"class_path": "Detection", "init_args": options}}


@pytest.mark.parametrize(("labels", "inputs"), [("mask", "scan"), ("label_path", "rgb"), ("mask_image", "input")])
def test_a_column_of_masks_is_not_taken_for_the_photos(labels, inputs):
    data = drafted(**{labels: [save(f"gt/{row}.png", MASK) for row in range(6)], inputs: photos()})
    assert data["image"] == inputs and data["tasks"] == {labels: "Segmentation"}


def test_the_sample_sheet_shows_the_few_photos_that_have_boxes():
    names = [save(f"{row}.png", noise(row) // 4) for row in range(40)]
    file = write_coco({name: [[4, 4, 16, 16]] * (name == "7.png") for name in names})
    pd.DataFrame({"image": names, "split": ["train"] * 39 + ["val"]}).to_csv("table.csv", index=False)
    config = tiny_config("table.csv", "runs")
    config["data"]["tasks"] = {"boxes": task("Detection", annotations=file)}
    red, _, blue = np.asarray(Image.open(stitchwork.check(config).folder / "samples.png"), int).T
    assert (blue - red > 150).any()
