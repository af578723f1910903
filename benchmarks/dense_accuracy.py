"""Test scores of the dense tasks, with ResNet-18 fully unfrozen and otherwise the defaults."""

import argparse
import json
import time
from pathlib import Path

from runs import Config, config

import stitchwork

SHOWN = ("miou", "pixel_accuracy", "map", "ap50", "accuracy", "count")


def cases(folder: Path) -> dict[str, tuple[Config, str, int]]:
    """The data, the model and the epochs."""
    roads = {"mask": {"class_path": "Segmentation", "init_args": {"ignore": 11}}}
    boxes = {"class_path": "Detection", "init_args": {"annotations": str(folder / "bracol/lesions.json")}}
    leaves = {"stress": "Multiclass", "severity": "Ordinal", "mask": "Segmentation", "lesions": boxes}
    camvid = {"table": str(folder / "camvid/frames.csv"), "size": [360, 480], "batch_size": 8, "tasks": roads}
    bracol = {"table": str(folder / "bracol/leaves.csv"), "size": [160, 320], "tasks": leaves}
    return {
        "camvid": (camvid, "SharedTrunk", 20),
        "bracol": (bracol, "SharedTrunk", 10),
        "bracol_stitched": (bracol, "CrossStitch", 5),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bracol and camvid")
    parser.add_argument("cases", nargs="*", default=list(cases(Path())))
    parser.add_argument("--runs", type=Path, default=Path("runs/dense"))
    parser.add_argument("--epochs", type=int, help="in place of each case's own")
    options = parser.parse_args()
    for name in options.cases:
        data, model, epochs = cases(options.data)[name]
        trainer = {"max_epochs": options.epochs or epochs, "default_root_dir": str(options.runs / name), "devices": 1}
        started = time.process_time()
        folder = stitchwork.fit(
            config(data, 0, model, backbone="resnet18.a1_in1k", unfreeze=1.0),
            {"trainer": trainer, "wandb": {"mode": "disabled"}},
        )
        minutes = round((time.process_time() - started) / 60, 1)
        scores = stitchwork.test(folder / "best.ckpt")
        shown = {key: round(value, 4) for key, value in scores.items() if key.endswith(SHOWN)}
        print(json.dumps({"case": name, "cpu_minutes": minutes, **shown}), flush=True)
