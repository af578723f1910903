"""What the rival scripts share: their options, their data, and Stitchwork's default recipe written by hand."""

import argparse
from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

SIZE, BATCH, CLASSES = 224, 32, 5
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("table", type=Path)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--backbone")
    parser.add_argument("--pretrained", action="store_true")
    parser.add_argument("--unfreeze", type=float, default=1.0)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--tuned", action="store_true", help="bf16, channels-last, and frozen norms in eval mode")
    parser.add_argument("--towers", action="store_true", help="a whole backbone for each task")
    return parser.parse_args()


def transform(training: bool) -> v2.Compose:
    bicubic = v2.InterpolationMode.BICUBIC
    varied = [
        v2.Resize((268, 268), bicubic),
        v2.RandomResizedCrop(SIZE, (0.7, 1), (0.87, 1.15), bicubic),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.15, 0.15, 0.15),
    ]
    steps = varied if training else [v2.Resize((SIZE, SIZE), bicubic)]
    return v2.Compose([v2.ToImage(), *steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])


def read_table(path: Path, tasks: list[str]) -> pd.DataFrame:
    table = pd.read_csv(path)
    codes = {task: pd.factorize(table[task], sort=True)[0] for task in tasks}
    return table.assign(image=[str(path.parent / name) for name in table["image"]], **codes)


class Photos(Dataset):
    def __init__(self, paths: list[str], labels: Tensor, training: bool) -> None:
        self.paths, self.labels, self.transform = paths, labels, transform(training)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def loader(given: argparse.Namespace, split: str) -> DataLoader:
    rows = read_table(given.table, given.tasks).query("split == @split")
    photos = Photos(rows["image"].tolist(), torch.tensor(rows[given.tasks].to_numpy()), split == "train")
    return DataLoader(photos, BATCH, split == "train", num_workers=given.workers, persistent_workers=given.workers > 0)


def freeze(backbone: nn.Module, unfreeze: float) -> list[nn.Module]:
    """Leaves that share of the layers trainable, and returns the others."""
    layers = [module for module in backbone.modules() if list(module.parameters(recurse=False))]
    frozen = layers[: len(layers) - round(unfreeze * len(layers))]
    for layer in frozen:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    return frozen
