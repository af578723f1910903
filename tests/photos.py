"""Small photos and tables, made on the spot."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tests.helpers import tiny_config


def scene(seed, size=(48, 32)):
    """Smooth blotches of colour, unlike those of any other seed."""
    blotches = np.random.default_rng(seed).integers(30, 220, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def save_scenes(names, folder=".", size=(48, 32)):
    names = list(names)
    for seed, name in enumerate(names):
        (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
        scene(seed, size).save(Path(folder) / name)
    return names


def cycle(values, count):
    return [values[index % len(values)] for index in range(count)]


def write_table(count=40, path="labels.csv", **columns):
    """A table, with photos unless `image` is given. Each column repeats its values to fill `count` rows."""
    if "image" not in columns:
        columns = {"image": save_scenes((f"photos/{i}.png" for i in range(count)), Path(path).parent), **columns}
    table = pd.DataFrame({name: cycle(values, count) for name, values in columns.items() if values is not None})
    table.to_csv(path, index=False)
    return table


def config_for(tasks, table="labels.csv", **data):
    config = tiny_config(table, "runs")
    config["data"] |= {"table": table, "tasks": tasks, **data}
    config["trainer"]["max_epochs"] = 1
    return config
