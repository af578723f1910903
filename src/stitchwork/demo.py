"""The demo's data: small scenes composed from scikit-learn's handwritten digits.

The digits are the UCI "Optical Recognition of Handwritten Digits" set by E. Alpaydin and C. Kaynak.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

from stitchwork.files import atomic_write, csv_bytes, write_text

SIDE = 96
INKS = {"red": (190, 30, 40), "green": (20, 120, 50), "blue": (30, 60, 190)}
SIZES = {"small": 36, "medium": 52, "large": 72}
LABELLED_SHARE = {"digit": 0.9, "ink": 0.5, "size": 0.6, "underlined": 0.5, "frame": 0.6, "dot": 0.6, "tilt": 0.7}

# configs/demo.yaml, for those who have the package and no checkout.
CONFIG = """\
data:
  table: TABLE
  size: 96
  augment: {horizontal_flip: false, crop: 0.9}  # a mirrored digit is not that digit
  tasks:
    digit: Multiclass
    ink: Multiclass
    underlined: Binary
    size: {class_path: Ordinal, init_args: {classes: [small, medium, large]}}
    marks: {class_path: Multilabel, init_args: {columns: [frame, dot]}}
    tilt: Regression
model:
  class_path: SharedTrunk
  init_args: {backbone: resnet18.a1_in1k, unfreeze: 1.0, lr: 3e-3}
trainer: {max_epochs: 10, default_root_dir: runs/demo}
"""


def write_demo_data(folder: str | Path = "data/demo", count: int = 1797, seed: int = 0) -> Path:
    """Write the demo's photos, in one folder per digit, a partly filled table of their labels, and digits.csv."""
    from sklearn.datasets import load_digits  # slow to import, and only needed here

    folder, digits, random = Path(folder), load_digits(), np.random.default_rng(seed)
    rows = []
    for index, (pixels, digit) in enumerate(zip(digits.images[:count], digits.target, strict=False)):
        scene, labels = _compose(pixels, random)
        name = f"photos/{digit}/{index:04}.png"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        scene.save(folder / name, compress_level=1)
        known = {key: v for key, v in {"digit": digit, **labels}.items() if random.random() < LABELLED_SHARE[key]}
        rows.append({"image": name, **{key: str(value) for key, value in known.items()}})
    with atomic_write(folder / "labels.csv") as file:
        file.write(csv_bytes(pd.DataFrame(rows, columns=["image", *LABELLED_SHARE])))
    numbers = pd.DataFrame(digits.data[:count].astype(int), columns=digits.feature_names)
    with atomic_write(folder / "digits.csv") as file:
        file.write(csv_bytes(numbers.assign(digit=digits.target[:count], odd=digits.target[:count] % 2)))
    return folder / "labels.csv"


def write_demo_config(table: Path) -> Path:
    """Beside the table. One that is there already may have been edited, and stays."""
    if not (config := table.with_name("demo.yaml")).exists():
        write_text(config, CONFIG.replace("TABLE", json.dumps(table.as_posix(), ensure_ascii=False)))
    return config


def _compose(pixels: np.ndarray, random: np.random.Generator) -> tuple[Image.Image, dict[str, object]]:
    ink, size, tilt = str(random.choice(list(INKS))), str(random.choice(list(SIZES))), round(random.uniform(-25, 25))
    underlined, frame, dot = (random.random(3) < [0.3, 0.4, 0.25]).tolist()
    paper = random.uniform(205, 250, 3) + random.normal(0, 5, (SIDE, SIDE, 1))
    scene = Image.fromarray(paper.clip(0, 255).astype(np.uint8))
    side = SIZES[size]
    stroke = Image.fromarray((pixels * 255 / 16).astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC)
    left, top = ((SIDE - side) // 2 + random.integers(-6, 7, 2)).tolist()
    scene.paste(INKS[ink], (left, top), stroke.rotate(tilt, Image.Resampling.BICUBIC))
    draw = ImageDraw.Draw(scene)
    if underlined:
        draw.line([(left, top + side + 2), (left + side, top + side + 2)], fill="black", width=3)
    if frame:
        draw.rectangle([1, 1, SIDE - 2, SIDE - 2], outline="grey", width=3)
    if dot:
        draw.circle((int(random.choice([11, SIDE - 11])), 11), radius=6, fill="orange")
    flags = {"underlined": "yes" if underlined else "no", "frame": int(frame), "dot": int(dot)}
    return scene, {"ink": ink, "size": size, "tilt": tilt, **flags}
