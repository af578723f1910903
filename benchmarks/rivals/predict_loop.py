"""A plain timm loop over a folder of photos: `predict_loop.py BACKBONE FOLDER`."""

import sys
from pathlib import Path

import pandas as pd
import timm
import torch
from recipe import BATCH, CLASSES, Photos
from torch.utils.data import DataLoader

if __name__ == "__main__":
    model = timm.create_model(sys.argv[1], num_classes=CLASSES).eval()
    paths = sorted(map(str, Path(sys.argv[2]).iterdir()))
    with torch.inference_mode():
        batches = DataLoader(Photos(paths, torch.zeros(len(paths)), training=False), BATCH)
        labels = torch.cat([model(images).argmax(1) for images, _ in batches])
    pd.DataFrame({"image": paths, "label": labels}).to_csv("predictions.csv", index=False)
